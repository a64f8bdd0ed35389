// The ops of com.microsoft gain inputs and attributes with no new opset. Each therefore lists
// those that its lowering knows, so that a newer one is refused and not ignored.
#pragma once

#include <functional>
#include <string_view>

#include "onnx/op_context.h"
#include "onnx/registry.h"
#include "onnx/signatures.h"

namespace roost::onnx {

OpSchema microsoft_op(std::string_view name, std::function<Results(OpContext&)> lower,
                      Signature known, std::string_view note = {});

/// Raises an Error if the node sets this attribute to 1.
void refuse_flag(const OpContext& op, std::string_view name);

}  // namespace roost::onnx
