#include "onnx/ops/microsoft.h"

namespace roost::onnx {

OpSchema microsoft_op(std::string_view name, std::function<Results(OpContext&)> lower,
                      Signature known, std::string_view note) {
  auto checked = [lower = std::move(lower), known = std::move(known)](OpContext& op) {
    refuse_unknown(op.node(), known);
    return lower(op);
  };
  return {.name = name, .lower = std::move(checked), .note = note};
}

void refuse_flag(const OpContext& op, std::string_view name) {
  if (op.flag(name)) fail("{} is not supported", name);
}

}  // namespace roost::onnx
