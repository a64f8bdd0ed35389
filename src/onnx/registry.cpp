#include "onnx/registry.h"

#include <fmt/core.h>

#include <map>

#include "onnx/ops/families.h"
#include "onnx/ops/tensorrt.h"

namespace roost::onnx {

const std::vector<OpFamily>& op_families() {
  // Tables are never destroyed: other threads may be at work while the process exits.
  static const auto& families = *new std::vector<OpFamily>{
      elementwise_ops(),
      activation_ops(),
      cast_ops(),
      generator_ops(),
      shape_ops(),
      slicing_ops(),
      padding_ops(),
      indexing_ops(),
      scatter_ops(),
      selection_ops(),
      reduction_ops(),
      ordered_ops(),
      matrix_ops(),
      convolution_ops(),
      pooling_ops(),
      normalization_ops(),
      resize_ops(),
      sampling_ops(),
      attention_ops(),
      recurrent_ops(),
      state_space_ops(),
      quantization_ops(),
      packing_ops(),
      signal_ops(),
      loss_ops(),
      random_ops(),
      control_flow_ops(),
      sequence_ops(),
      string_ops(),
      withdrawn_ops(),
      microsoft_layer_ops(),
      microsoft_diffusion_ops(),
      microsoft_attention_ops(),
      microsoft_gate_ops(),
      microsoft_expert_ops(),
      microsoft_hybrid_ops(),
      microsoft_quantization_ops(),
      microsoft_qlinear_ops(),
      microsoft_other_ops(),
      ml_preprocessing_ops(),
      ml_model_ops(),
      tensorrt_ops(),
      preview_ops(),
      optimizer_ops(),
  };
  return families;
}

const OpSchema* find_op(std::string_view domain, std::string_view name) {
  static const auto& by_name = *[] {
    std::map<std::pair<std::string_view, std::string_view>, const OpSchema*> all;
    for (const OpFamily& family : op_families()) {
      for (const OpSchema& op : family.ops) all.emplace(std::pair(family.domain, op.name), &op);
    }
    return new auto(std::move(all));
  }();
  const auto found = by_name.find({domain, name});
  return found == by_name.end() ? nullptr : found->second;
}

int newest_opset(std::string_view domain) {
  if (domain.empty()) return 29;
  return domain == kMlDomain ? 5 : 1;
}

std::string operator_tables() {
  std::string text;
  for (const OpFamily& family : op_families()) {
    text += fmt::format("\n### {}", family.title);
    if (!family.domain.empty()) text += fmt::format(" (`{}`)", family.domain);
    text += "\n\n| Op | Opsets | Notes |\n| --- | --- | --- |\n";
    const int newest = newest_opset(family.domain);
    for (const OpSchema& op : family.ops) {
      const std::string opsets =
          op.since == newest ? std::to_string(newest) : fmt::format("{}-{}", op.since, newest);
      text += fmt::format("| {} | {} | {} |\n", op.name, opsets, op.note);
    }
  }
  return text;
}

}  // namespace roost::onnx
