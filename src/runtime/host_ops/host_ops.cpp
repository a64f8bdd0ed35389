#include "runtime/host_ops/host_ops.h"

#include <map>

#include "tensor/shape.h"

namespace roost::segments {
namespace {

Data call_function(const HostContext& op, const onnx::GraphDef& body) {
  const int parameters = static_cast<int>(body.inputs.size());
  if (op.input_count() > parameters) {
    fail("it has {} inputs, but the function takes {}", op.input_count(), parameters);
  }
  Data arguments;
  for (int i = 0; i < parameters; ++i) arguments.push_back(op.input(i));
  return op.run(body, std::move(arguments));
}

}  // namespace

Tensor host_zeros(DType dtype, const Shape& shape) {
  const std::vector<std::byte> zeros(byte_count(dtype, shape));
  return tensor(zeros.data(), dtype, shape, host_device());
}

Data run_host_op(const HostContext& op) {
  // Never destroyed: other threads may be at work while the process exits.
  static const auto& by_name = *[] {
    std::map<std::string_view, HostOp> all;
    for (const auto family :
         {host_control_flow_ops, host_encoder_ops, host_pattern_ops, host_sequence_ops,
          host_string_movement_ops, host_string_ops, host_suppression_ops, host_text_ops}) {
      for (const HostOp& known : family()) all.emplace(known.name, known);
    }
    return new auto(std::move(all));
  }();
  const onnx::NodeDef& node = op.node();
  if (node.function != nullptr) return call_function(op, node.function->body);
  const auto found = by_name.find(node.op_type);
  if (found == by_name.end()) fail("it cannot compute on strings, sequences or maps");
  return found->second.run(op);
}

}  // namespace roost::segments
