#include <vector>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/kernels/combiner.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/result.h"

namespace roost::cpu {
namespace {

class ArgReduceKernel final : public Kernel {
 public:
  ArgReduceKernel(const StepBinding& binding, const Expression& input, Reduce op)
      : seeks_largest_(op.reduction == Reduction::argmax),
        dtype_(input.dtype()),
        input_(input, binding.symbols,
               MatrixAxes::split(input.shape.size(), input.shape.size() - op.axis_count),
               Form::lanes),
        result_(Result::flat(binding)) {}

  void run(const RunContext& context) const override {
    const Tiling tiling = Tiling::of(input_);
    parallel_for(context.threads, tiling.counts().rows, [&](std::int64_t down) {
      visit_lane(dtype_, [&](auto lane) { search<decltype(lane)>(context, tiling, down); });
    });
  }

  std::string describe() const override { return "search along rows"; }

 private:
  template <class T>
  void search(const Frame& frame, const Tiling& tiling, std::int64_t down) const {
    thread_local Scratch scratch;
    const Tile first = tiling.at(down, 0);
    std::vector<T> bests(first.extent.rows);
    std::vector<std::int64_t> positions(first.extent.rows);
    for (std::int64_t across = 0; across < tiling.counts().columns; ++across) {
      const Tile tile = tiling.at(down, across);
      const Block block = input_.read(frame, tile, scratch);
      for (std::int64_t row = 0; row < tile.extent.rows; ++row) {
        const std::byte* values = block.row(row);
        T best = across == 0 ? element<T>(values) : bests[row];
        for (std::int64_t column = 0; column < tile.extent.columns; ++column) {
          const T value = element<T>(values, column);
          if (!displaces(value, best, seeks_largest_)) continue;
          best = value;
          positions[row] = tile.column + column;
        }
        bests[row] = best;
      }
    }
    result_.store(frame, {0, first.row, {1, first.extent.rows}},
                  {reinterpret_cast<const std::byte*>(positions.data())});
  }

  bool seeks_largest_;
  DType dtype_;
  Formula input_;
  Result result_;
};

}  // namespace

KernelPtr bind_arg_reduce(const StepBinding& binding) {
  return std::make_unique<ArgReduceKernel>(binding, binding.step.inputs[0],
                                           std::get<Reduce>(binding.step.op));
}

}  // namespace roost::cpu
