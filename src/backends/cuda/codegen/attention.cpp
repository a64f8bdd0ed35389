#include "backends/cuda/codegen/attention.h"

#include "backends/cuda/codegen/generators.h"

namespace roost::cuda {

void write_row_address(KernelWriter& writer, std::string_view name, const Access& access,
                       DType dtype, const Dim& repeats) {
  Layout heads = access.layout.axes(0, 2);
  heads.shape.push_back(repeats);
  heads.strides.emplace_back(0);
  const std::string base = writer.address({access.slot}, dtype);
  const std::string start = writer.text(access.layout.offset);
  const std::string head = writer.walk(heads, "head");
  writer.line(
      "INLINE Element* {}(const Args& a, Index head, Index at) {{\n"
      "  return {} + ({} + {} + at * {});\n}}",
      name, base, start, head, writer.text(access.layout.strides[2]));
}

void write_attention(KernelWriter& writer, const Step& step, int bias_lanes) {
  const Attention& attention = std::get<Attention>(step.op);
  const Dims& value = step.inputs[2].shape;
  const bool has_bias = step.inputs.size() > 3;
  writer.line("using Element = {};", stored_type(step.dtype));
  writer.line("constexpr float kScale = {:a};", static_cast<float>(attention.scale));
  writer.line("INLINE bool gives_zeros(float total) {{ return {}; }}",
              !attention.zero_masked_rows ? "false"
              : attention.keeps_nan       ? "total == 0"
                                          : "!(total > 0)");
  writer.flag("kHasBias", has_bias);
  writer.constant("kDepth", static_cast<int>(step.inputs[0].shape[3].hint()));
  writer.constant("kWidth", static_cast<int>(value[3].hint()));
  writer.size("keys", value[2]);
  const std::vector<int> heads_first = {0, 2, 1, 3};
  write_row_address(writer, "result_row",
                    {step.output, Layout::dense(step.shape).permuted(heads_first)}, step.dtype);
  write_expression(writer, has_bias ? step.inputs[3] : zeros_like(step.inputs[0]),
                   {"Bias", kByHead, bias_lanes});
}

bool has_attention_kernel(DType dtype, const Dim& depth, const Dim& width, const Target& target) {
  const auto fits = [](const Dim& size) {
    return size.is_constant() && size.hint() > 0 && size.hint() % 8 == 0 && size.hint() <= 256;
  };
  return uses_tensor_cores(dtype, target, true) && fits(depth) && fits(width);
}

std::vector<Kernel> attention_kernels(const Step& step, const Context& context) {
  return is_attention_step(step) ? attention_step_kernels(step, context)
                                 : tiled_attention_kernels(step, context);
}

}  // namespace roost::cuda
