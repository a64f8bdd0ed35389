#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/tiling.h"

namespace roost::cpu {
namespace {

/// The columns are as many of the last axes as every access walks with one stride.
MatrixAxes longest_rows(const Expression& expression, Symbols symbols) {
  const Shape shape = evaluate(expression.shape, symbols);
  std::size_t first_column = 0;
  for (const Instruction& instruction : expression.code) {
    const Dims& strides = instruction.access.layout.strides;
    if (strides.empty()) continue;
    IndexMap walk;
    for (std::size_t axis = first_column; axis < shape.size(); ++axis) {
      const std::int64_t stride = strides[axis].evaluate(symbols);
      walk.append(shape[axis], stride);
      if (walk.is_linear()) continue;
      first_column = axis;
      walk = {};
      walk.append(shape[axis], stride);
    }
  }
  return MatrixAxes::split(shape.size(), first_column);
}

class MapKernel final : public Kernel {
 public:
  explicit MapKernel(const StepBinding& binding)
      : formula_(binding.step.result, binding.symbols,
                 longest_rows(binding.step.result, binding.symbols), Form::stored),
        output_(binding.step.output),
        is_one_task_(Tiling::of(formula_).count() == 1) {}

  void run(const RunContext& context) const override {
    const MutableBlock to{context.slots[output_],
                          formula_.extent().columns * formula_.element_bytes()};
    if (is_one_task_) return formula_.write(context, {.extent = formula_.extent()}, to);
    write_all(context, formula_, to);
  }

  std::string describe() const override {
    if (formula_.as_load() == nullptr) return "tiled expression";
    return formula_.transposes() ? "transposing copy" : "copy";
  }

 private:
  Formula formula_;
  int output_;
  bool is_one_task_;
};

}  // namespace

KernelPtr bind_map(const StepBinding& binding) { return std::make_unique<MapKernel>(binding); }

}  // namespace roost::cpu
