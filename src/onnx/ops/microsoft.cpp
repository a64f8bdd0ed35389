#include "onnx/ops/microsoft.h"

#include <algorithm>

namespace roost::onnx {
namespace {

void refuse_unknown(const OpContext& op, const Signature& known) {
  for (int index = known.inputs; index < op.input_count(); ++index) {
    if (!op.has_input(index)) continue;
    fail("input {} (\"{}\") is not supported", index, op.node().inputs[index]);
  }
  for (const auto& attribute : op.node().attributes) {
    const std::string_view name = attribute.first;
    // ONNX leaves names that start with two underscores to tools.
    if (name.starts_with("__") || !op.has_attribute(name)) continue;
    if (std::count(known.attributes.begin(), known.attributes.end(), name) == 0) {
      fail("attribute \"{}\" is not supported", name);
    }
  }
}

}  // namespace

OpSchema microsoft_op(std::string_view name, std::function<Results(OpContext&)> lower,
                      Signature known, std::string_view note) {
  auto checked = [lower = std::move(lower), known = std::move(known)](OpContext& op) {
    refuse_unknown(op, known);
    return lower(op);
  };
  return {.name = name, .lower = std::move(checked), .note = note};
}

void refuse_flag(const OpContext& op, std::string_view name) {
  if (op.flag(name)) fail("{} is not supported", name);
}

}  // namespace roost::onnx
