#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/tiling.h"

namespace roost::cpu {
namespace {

/// The axes before the growing one count rows, so that the new part is a range of columns.
class AppendKernel final : public Kernel {
 public:
  AppendKernel(const StepBinding& binding, const Append& append)
      : formula_(binding.step.inputs[0], binding.symbols,
                 MatrixAxes::split(binding.step.shape.size(), append.axis), Form::stored),
        output_(binding.step.output) {
    const std::span<const Dim> shape = binding.step.shape;
    const std::int64_t cell_bytes =
        element_count(shape.subspan(append.axis + 1)).evaluate(binding.symbols) *
        formula_.element_bytes();
    start_ = append.position.evaluate(binding.symbols) * cell_bytes;
    pitch_ = shape[append.axis].evaluate(binding.symbols) * cell_bytes;
  }

  void run(const RunContext& context) const override {
    write_all(context, formula_, {context.slots[output_] + start_, pitch_});
  }

  std::string describe() const override { return "append in place"; }

 private:
  Formula formula_;
  int output_;
  std::int64_t start_ = 0;
  std::int64_t pitch_ = 0;
};

}  // namespace

KernelPtr bind_append(const StepBinding& binding) {
  return std::make_unique<AppendKernel>(binding, std::get<Append>(binding.step.op));
}

}  // namespace roost::cpu
