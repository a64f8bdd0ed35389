// The ops that the host runs: always, or when it holds one of their inputs.
#pragma once

#include <string_view>
#include <vector>

#include "runtime/host_ops/host_context.h"
#include "tensor/device_state.h"

namespace roost::segments {

struct HostOp {
  std::string_view name;
  Data (*run)(const HostContext& op);
};

// Each function lists the ops of one file in this folder.
std::vector<HostOp> host_control_flow_ops();
std::vector<HostOp> host_encoder_ops();
std::vector<HostOp> host_pattern_ops();
std::vector<HostOp> host_sequence_ops();
std::vector<HostOp> host_string_movement_ops();
std::vector<HostOp> host_string_ops();
std::vector<HostOp> host_suppression_ops();
std::vector<HostOp> host_text_ops();

Data run_host_op(const HostContext& op);

Tensor host_zeros(DType dtype, const Shape& shape);

/// One number, on the host.
template <class Element>
Tensor host_scalar(Element value) {
  return tensor(&value, dtype_of<Element>(), {}, host_device());
}

}  // namespace roost::segments
