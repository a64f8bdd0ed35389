#include <algorithm>

#include "backends/cuda/codegen/expression_writer.h"
#include "backends/cuda/codegen/generators.h"
#include "backends/cuda/codegen/product.h"

namespace roost::cuda {
namespace {

struct MatvecPlan {
  int warps = 8;
  /// How many of them share each group of 16 lines.
  int parts = 8;
};

int bits_of(const Step& step) {
  const auto* quantized = std::get_if<QuantizedMatMul>(&step.op);
  return quantized != nullptr ? quantized->bits : static_cast<int>(8 * size_of(step.dtype));
}

// Of 64 bytes along a line.
std::int64_t step_count(const Step& step) {
  return (step.inputs[0].shape[1].hint() * bits_of(step) + 511) / 512;
}

// Defines line(a, n), scales(a) and zeros(a).
void write_weights(KernelWriter& writer, const Step& step) {
  const Access& weight = *step.inputs[1].as_load();
  const auto* quantized = std::get_if<QuantizedMatMul>(&step.op);
  const std::vector<int> transposed = {1, 0};
  Layout lines = quantized != nullptr ? weight.layout : weight.layout.permuted(transposed);
  std::optional<WeightPacking> packing;
  // A weight is held once, so it is read in the form that a product of many rows needs.
  const bool stays_plain =
      !uses_tensor_cores(step.dtype, writer.context().target, writer.context().tf32);
  const bool across =
      quantized == nullptr && stays_plain && has_aligned_lines(weight.layout, step.dtype);
  if (quantized == nullptr && !across && !(stays_plain && has_aligned_lines(lines, step.dtype))) {
    packing = packing_for({weight.slot, lines}, 0, writer.context());
  }
  if (packing) lines = Layout::dense({packing->padded_columns(), packing->depth});
  const auto element = static_cast<std::int64_t>(size_of(step.inputs[1].dtype()));
  writer.flag("kInterleaved", packing.has_value());
  writer.flag("kAcrossLines", across);
  writer.constant("kLines", static_cast<int>(lines.shape[0].hint()));
  writer.line("INLINE const u8* line(const Args& a, i64 n) {{ return {} + {} + n * {}; }}",
              writer.address({weight.slot, packing}, DType::uint8), lines.offset.hint() * element,
              lines.strides[across ? 1 : 0].hint() * element);

  writer.constant("kBits", bits_of(step));
  writer.constant("kBlock", quantized != nullptr ? static_cast<int>(quantized->block) : 8);
  writer.flag("kHasZeros", step.inputs.size() > 3);
  for (const std::size_t input : {2, 3}) {
    writer.line("INLINE const Element* {}(const Args& a) {{ return {}; }}",
                input == 2 ? "scales" : "zeros",
                input < step.inputs.size()
                    ? writer.address({step.inputs[input].as_load()->slot}, step.dtype)
                    : "nullptr");
  }
}

Kernel matvec_kernel(const Step& step, const Context& context, const MatvecPlan& plan) {
  const Expression& left = step.inputs[0];
  const std::int64_t depth = left.shape[1].hint();
  const Dim& rows = step.shape[0];
  const std::int64_t most_rows =
      rows.is_constant() ? rows.hint() : most_matvec_rows(step.dtype, depth);
  const bool is_wide = step.dtype == DType::float32;
  const std::int64_t row_bytes = is_wide ? depth * 5 : (depth + 32) * 2;  // With any gaps.
  const std::int64_t steps = (step_count(step) + plan.parts - 1) / plan.parts;
  const std::int64_t rounds = (steps + 8) / 9;

  KernelWriter writer(context);
  writer.line("using Element = {};", stored_type(step.dtype));
  writer.constant("kDepth", static_cast<int>(depth));
  writer.constant("kMostRows", static_cast<int>(most_rows));
  writer.constant("kParts", plan.parts);
  writer.constant("kInFlight", static_cast<int>((steps + rounds - 1) / rounds));
  writer.size("rows", rows);
  writer.size("columns", step.shape[1]);
  write_weights(writer, step);
  write_expression(writer, left, {"Left", rows_and_columns(left.shape), 8});
  const InputNorm norm = step.input_norm.value_or(InputNorm{{}, zeros_like(left)});
  writer.flag("kNormalizes", step.input_norm.has_value());
  writer.flag("kCentered", norm.norm.centered);
  writer.line("constexpr float kEpsilon = {:a};", static_cast<float>(norm.norm.epsilon));
  write_expression(writer, norm.source, {"Source", rows_and_columns(norm.source.shape), 8});
  write_result(writer, step, 1);
  writer.include(is_wide ? "matvec_fma.cuh" : "matvec_mma.cuh");
  writer.include("matvec.cuh");
  const int lines = plan.warps / plan.parts * 16;
  return std::move(writer).finish(
      "matvec", fmt::format("matrix-vector, {} lines for {} warps", lines, plan.warps),
      {.blocks = ceil_div(ceil_div(step.shape[1], 32) * 32, lines),
       .threads = plan.warps * 32,
       .blocks_per_multiprocessor = plan.warps <= 8 ? 16 / plan.warps : 1,
       .shared_bytes = static_cast<int>(most_rows * row_bytes)},
      "multiply(a);");
}

}  // namespace

std::int64_t most_matvec_rows(DType dtype, std::int64_t depth) {
  constexpr std::int64_t kDeepest = 16384;
  constexpr std::int64_t kStagedBytes = 80 * 1024;
  if (depth <= 0 || depth > kDeepest || depth % 8 != 0) return 0;
  // Plain multiply-adds cost more with each row, which the tensor cores do not.
  const bool is_wide = dtype == DType::float32;
  return std::min<std::int64_t>(kStagedBytes / (depth * (is_wide ? 5 : 2)), is_wide ? 4 : 8);
}

std::vector<Kernel> matvec_kernels(const Step& step, const Context& context) {
  std::vector<MatvecPlan> plans = {{8, 8},   {8, 4},  {8, 2}, {8, 1},
                                   {16, 16}, {16, 4}, {4, 4}, {4, 2}};
  const std::int64_t steps = step_count(step);
  const std::int64_t depth = step.inputs[0].shape[1].hint();
  std::erase_if(plans, [&](const MatvecPlan& plan) {
    return (plan.parts > 1 && plan.parts > steps) || depth > plan.warps * 32 * 64;
  });
  // Each block stages the rows anew, so blocks are tall once there are enough to fill the GPU.
  const auto is_worthwhile = [&](const MatvecPlan& plan) {
    const std::int64_t blocks = step.shape[1].hint() / 16 / (plan.warps / plan.parts);
    return plan.warps == 8 && blocks >= 2 * context.target.multiprocessors &&
           steps <= 18 * plan.parts;
  };
  const auto tallest = std::find_if(plans.rbegin(), plans.rend(), is_worthwhile);
  if (tallest != plans.rend()) std::swap(plans.front(), *tallest);
  std::vector<Kernel> kernels;
  kernels.reserve(plans.size());
  for (const MatvecPlan& plan : plans) kernels.push_back(matvec_kernel(step, context, plan));
  return kernels;
}

}  // namespace roost::cuda
