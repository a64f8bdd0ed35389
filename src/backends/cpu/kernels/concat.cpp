#include <algorithm>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/result.h"

namespace roost::cpu {
namespace {

/// Whether the part's producer has put it where it belongs.
bool is_in_place(const Step& step, std::size_t part) {
  const Access* load = step.inputs[part].as_load();
  return load != nullptr && load->slot == step.output && step.result.shape == step.shape &&
         *load == places_of_parts(step)[part];
}

/// The axes before the joined one count rows, so that each part is a range of columns.
class ConcatKernel final : public Kernel {
 public:
  explicit ConcatKernel(const StepBinding& binding) : result_(Result::flat(binding)) {
    const Step& step = binding.step;
    const auto axes = MatrixAxes::split(step.shape.size(), std::get<Concat>(step.op).axis);
    for (const Expression& input : step.inputs) {
      Formula formula(input, binding.symbols, axes,
                      result_.is_plain() ? Form::stored : Form::lanes);
      const Extent part = formula.extent();
      if (part.columns == 0) continue;
      transposes_ |= formula.transposes();
      const bool is_there = result_.is_plain() && is_in_place(step, &input - step.inputs.data());
      parts_.push_back(
          {std::move(formula), whole_.columns, whole_.columns + part.columns, is_there});
      whole_ = {part.rows, parts_.back().end};
    }
  }

  void run(const RunContext& context) const override {
    // A tile is whole rows or a part of one, and so is contiguous in the result.
    // One that transposes needs enough rows to use whole cache lines.
    const std::int64_t size =
        transposes_ ? std::clamp(64 * whole_.columns, 16 * kTaskElements, 128 * kTaskElements)
                    : 2 * kTaskElements;
    const Tiling tiling(whole_, {size / whole_.columns, size});
    parallel_for(context.threads, tiling.count(),
                 [&](std::int64_t task) { assemble(context, tiling[task]); });
  }

  std::string describe() const override { return "concatenation"; }

 private:
  struct Part {
    Formula formula;
    std::int64_t begin = 0;
    std::int64_t end = 0;
    bool is_in_place = false;
  };

  void assemble(const Frame& frame, const Tile& tile) const {
    thread_local Scratch scratch;
    const auto [rows, columns] = tile.extent;
    const Tile flat{.column = tile.row * whole_.columns + tile.column,
                    .extent = {1, rows * columns}};
    const MutableBlock range =
        result_.is_plain() ? result_.output(frame, flat) : result_.staging(frame, flat, scratch);
    const std::int64_t bytes = parts_.front().formula.element_bytes();
    const MutableBlock to{range.data, columns * bytes};
    auto part = std::partition_point(parts_.begin(), parts_.end(),
                                     [&](const Part& each) { return each.end <= tile.column; });
    for (; part != parts_.end() && part->begin < tile.column + columns; ++part) {
      if (part->is_in_place) continue;
      const std::int64_t begin = std::max(part->begin, tile.column);
      const std::int64_t end = std::min(part->end, tile.column + columns);
      part->formula.write(frame, {tile.row, begin - part->begin, {rows, end - begin}},
                          to.from(0, (begin - tile.column) * bytes));
    }
    result_.store(frame, flat, range);
  }

  Result result_;
  std::vector<Part> parts_;
  Extent whole_;
  bool transposes_ = false;
};

}  // namespace

KernelPtr bind_concat(const StepBinding& binding) {
  return std::make_unique<ConcatKernel>(binding);
}

}  // namespace roost::cpu
