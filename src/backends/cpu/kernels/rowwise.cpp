#include <optional>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/simd/rows.h"

namespace roost::cpu {
namespace {

class RowwiseKernel final : public Kernel {
 public:
  explicit RowwiseKernel(const StepBinding& binding)
      : input_(binding.step.inputs[0], binding.symbols, MatrixAxes::last(binding.step.shape.size()),
               Form::lanes),
        result_(Result::by_rows(binding)) {
    if (const auto* norm = std::get_if<Norm>(&binding.step.op)) {
      norm_ = {.epsilon = static_cast<float>(norm->epsilon), .centered = norm->centered};
    }
  }

  void run(const RunContext& context) const override {
    // Half a task's elements fit the first-level cache twice over; a transpose needs more rows.
    const Extent whole = input_.extent();
    const std::int64_t size = input_.transposes() ? 4 * kTaskElements : kTaskElements / 2;
    const Tiling tiling(whole, {size / whole.columns, whole.columns});
    parallel_for(context.threads, tiling.count(), [&](std::int64_t task) {
      thread_local Scratch input_scratch;
      thread_local Scratch result_scratch;
      const Tile tile = tiling[task];
      const Block from = input_.read(context, tile, input_scratch);
      const MutableBlock to = result_.staging(context, tile, result_scratch);
      if (norm_) {
        simd::normalize(from, to, tile.extent, *norm_);
      } else {
        simd::softmax(from, to, tile.extent);
      }
      result_.store(context, tile, to);
    });
  }

  std::string describe() const override { return norm_ ? "norm by rows" : "softmax by rows"; }

 private:
  Formula input_;
  Result result_;
  std::optional<simd::NormOptions> norm_;
};

}  // namespace

KernelPtr bind_rowwise(const StepBinding& binding) {
  return std::make_unique<RowwiseKernel>(binding);
}

}  // namespace roost::cpu
