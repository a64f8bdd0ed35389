#include <optional>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/kernels/ordered.h"

namespace roost::cpu {
namespace {

/// One thread applies the updates in row-major order, so those that collide are bitwise identical
/// on every run.
class ScatterKernel final : public Kernel {
 public:
  ScatterKernel(const StepBinding& binding, Scatter op, const MatrixAxes& axes)
      : reduction_(op.reduction),
        dtype_(binding.step.dtype),
        updates_(binding.step.inputs[0], binding.symbols, axes, Form::stored),
        positions_(binding.step.inputs[1], binding.symbols, axes, Form::stored),
        output_(binding.step.output) {}

  void run(const RunContext& context) const override {
    if (reduction_) {
      visit_lane(dtype_, [&, reduction = *reduction_](auto lane) {
        using T = decltype(lane);
        visit_reduction<T>(reduction, [&](auto combine) { apply<T>(context, combine); });
      });
    } else {
      visit_bits(updates_.element_bytes(), [&](auto bits) {
        using T = decltype(bits);
        apply<T>(context, [](T /*old*/, T update) { return update; });
      });
    }
  }

  std::string describe() const override { return "scatter in order"; }

 private:
  template <class T, class Combine>
  void apply(const Frame& frame, Combine combine) const {
    std::byte* const base = frame.slots[output_];
    const Extent whole = updates_.extent();
    const Tiling tiling(whole, {kTaskElements / whole.columns, kTaskElements});
    Scratch update_scratch;
    Scratch position_scratch;
    for (std::int64_t index = 0; index < tiling.count(); ++index) {
      const Tile tile = tiling[index];
      const Block updates = updates_.read(frame, tile, update_scratch);
      const Block positions = positions_.read(frame, tile, position_scratch);
      for (std::int64_t row = 0; row < tile.extent.rows; ++row) {
        for (std::int64_t column = 0; column < tile.extent.columns; ++column) {
          const auto at = element<std::int64_t>(positions.row(row), column);
          set_element<T>(base, at,
                         combine(element<T>(base, at), element<T>(updates.row(row), column)));
        }
      }
    }
  }

  std::optional<Reduction> reduction_;
  DType dtype_;
  Formula updates_;
  Formula positions_;
  int output_;
};

}  // namespace

KernelPtr bind_scatter(const StepBinding& binding) {
  return std::make_unique<ScatterKernel>(binding, std::get<Scatter>(binding.step.op),
                                         MatrixAxes::last(binding.step.inputs[0].shape.size()));
}

}  // namespace roost::cpu
