// The lowerings that models.cpp lists, and that have files of their own.
#pragma once

#include "onnx/op_context.h"

namespace roost::onnx {

Values svm_classifier(OpContext& op);
Value svm_regressor(OpContext& op);

Value tree_ensemble(OpContext& op);
Values tree_ensemble_classifier(OpContext& op);
Value tree_ensemble_regressor(OpContext& op);

}  // namespace roost::onnx
