#include "backends/gpu/product_form.h"
#include "backends/vulkan/codegen/generators.h"

namespace roost::vulkan {
namespace {

Candidates candidates(const Step& step, const Context& context) {
  const Op& op = step.op;
  const auto only = [&](Shader (*generate)(const Step&, const Context&)) {
    return Candidates{[&step, &context, generate] { return generate(step, context); }};
  };
  if (std::holds_alternative<Map>(op)) return only(map_shader);
  if (std::holds_alternative<Concat>(op) || std::holds_alternative<Append>(op)) {
    return only(concat_shader);
  }
  if (std::holds_alternative<Reduce>(op)) return only(reduce_shader);
  if (std::holds_alternative<Scan>(op)) return only(scan_shader);
  if (std::holds_alternative<Sort>(op)) return only(sort_shader);
  if (std::holds_alternative<Scatter>(op)) return only(scatter_shader);
  if (std::holds_alternative<Attention>(op)) return attention_shaders(step, context);
  if (std::holds_alternative<Softmax>(op) || std::holds_alternative<Norm>(op)) {
    return row_shaders(step, context);
  }
  if (is_matvec(step, context)) return matvec_shaders(step, context);
  const auto* conv = std::get_if<Conv>(&op);
  if (std::holds_alternative<Pool>(op) ||
      (conv != nullptr && is_depthwise(*conv, step.inputs[1].shape))) {
    return window_shaders(step, context);
  }
  return product_shaders(step, context);
}

}  // namespace

std::vector<Shader> shaders_for(const Step& step, const Context& context, std::size_t most) {
  std::vector<Shader> shaders;
  for (const auto& generate : candidates(step, context)) {
    if (shaders.size() == most) break;
    shaders.push_back(generate());
  }
  return shaders;
}

}  // namespace roost::vulkan
