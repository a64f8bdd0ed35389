#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/kernels/combiner.h"
#include "backends/cpu/kernels/ordered.h"
#include "backends/cpu/kernels/result.h"
#include "tensor/buffer.h"

namespace roost::cpu {
namespace {

template <class T, class Combine>
void scan_rows(const Block& from, MutableBlock to, Extent extent, Combine combine) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const std::byte* values = from.row(row);
    std::byte* totals = to.row(row);
    T total = element<T>(values);
    set_element(totals, 0, total);
    for (std::int64_t column = 1; column < extent.columns; ++column) {
      total = combine(total, element<T>(values, column));
      set_element(totals, column, total);
    }
  }
}

class ScanKernel final : public Kernel {
 public:
  ScanKernel(const StepBinding& binding, Scan op)
      : reduction_(op.reduction),
        dtype_(binding.step.dtype),
        combiner_(op.reduction, dtype_),
        input_(binding.step.inputs[0], binding.symbols, MatrixAxes::last(binding.step.shape.size()),
               Form::lanes),
        result_(Result::by_rows(binding)),
        tiling_(input_.extent(), {kTaskElements / input_.extent().columns, kTaskElements}) {}

  void run(const RunContext& context) const override {
    if (tiling_.counts().columns > 1) return run_in_pieces(context);
    parallel_for(context.threads, tiling_.count(), [&](std::int64_t task) {
      thread_local Scratch scratch;
      const Tile tile = tiling_[task];
      const MutableBlock to = result_.staging(context, tile, scratch);
      scan_tile(context, tile, to);
      result_.store(context, tile, to);
    });
  }

  std::string describe() const override {
    return tiling_.counts().columns > 1 ? "scan in pieces" : "scan by rows";
  }

 private:
  void scan_tile(const Frame& frame, const Tile& tile, MutableBlock to) const {
    thread_local Scratch scratch;
    const Block from = input_.read(frame, tile, scratch);
    visit_lane(dtype_, [&](auto lane) {
      using T = decltype(lane);
      visit_reduction<T>(reduction_,
                         [&](auto combine) { scan_rows<T>(from, to, tile.extent, combine); });
    });
  }

  // Each piece of a long row is scanned alone, and then takes in the total of those before it.
  void run_in_pieces(const RunContext& context) const {
    const std::int64_t bytes = combiner_.element_bytes();
    const Extent whole = input_.extent();
    const BufferPtr buffer =
        context.allocate((whole.rows * whole.columns + tiling_.count()) * bytes);
    const MutableBlock partial{buffer->data(), whole.columns * bytes};
    const MutableBlock carries{partial.row(whole.rows), bytes};
    const auto partial_of = [&](const Tile& tile) {
      return partial.from(tile.row, tile.column * bytes);
    };

    parallel_for(context.threads, tiling_.count(), [&](std::int64_t task) {
      scan_tile(context, tiling_[task], partial_of(tiling_[task]));
    });
    combiner_.clear(carries, {tiling_.count(), 1});
    for (std::int64_t task = 0; task < tiling_.count(); ++task) {
      const Tile tile = tiling_[task];
      if (tile.column == 0) continue;
      combiner_.combine(carries.from(task - 1), partial_of(tile).from(0, -bytes),
                        carries.from(task), {1, 1});
    }
    parallel_for(context.threads, tiling_.count(), [&](std::int64_t task) {
      thread_local Scratch scratch;
      const Tile tile = tiling_[task];
      const MutableBlock to = result_.staging(context, tile, scratch);
      combiner_.combine({.data = carries.row(task), .uniform = true}, partial_of(tile), to,
                        tile.extent);
      result_.store(context, tile, to);
    });
  }

  Reduction reduction_;
  DType dtype_;
  Combiner combiner_;
  Formula input_;
  Result result_;
  Tiling tiling_;
};

}  // namespace

KernelPtr bind_scan(const StepBinding& binding) {
  return std::make_unique<ScanKernel>(binding, std::get<Scan>(binding.step.op));
}

}  // namespace roost::cpu
