#include "dropin/shared_cache.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "onnx/definitions.h"
#include "onnx/resolve.h"
#include "runtime/session_state.h"
#include "tensor/device_state.h"
#include "tensor/tensor_state.h"

namespace roost::dropin {
namespace {

using onnx::GraphDef;
using onnx::NodeDef;

// GroupQueryAttention's inputs. Each past's present is two places earlier among the outputs.
enum Operand : int { query, key, value, past_key, past_value, last_keys, total_length };
constexpr int kTokenAxis = 2;

/// How many nodes read each value.
std::unordered_map<std::string, int> count_readers(const GraphDef& graph) {
  std::unordered_map<std::string, int> readers;
  for (const NodeDef& node : graph.nodes) {
    for (const std::string& name : node.inputs) ++readers[name];
    for (const std::string& name : node.captures) ++readers[name];
  }
  return readers;
}

bool has(const std::vector<ValueInfo>& ports, const std::string& name) {
  return std::ranges::count(ports, name, &ValueInfo::name) != 0;
}

/// The nodes that cut the pasts of `attention` to their filled part, which it then reads.
std::vector<NodeDef> cut_pasts(NodeDef& attention, const std::string& first_new) {
  onnx::ModelDef added = {.opsets = {{"", 17}}};
  const auto add = [&](const char* op, onnx::Names inputs, onnx::Attributes attributes = {}) {
    std::string name = fmt::format("{}, step {}", first_new, added.graph.nodes.size());
    added.graph.nodes.push_back({.op_type = op,
                                 .inputs = std::move(inputs),
                                 .outputs = {name},
                                 .attributes = std::move(attributes)});
    return name;
  };
  const auto number = [&](std::int64_t n) {
    return add("Constant", {}, {{"value_ints", onnx::Ints{n}}});
  };
  const auto as_list = [&](Operand operand) {
    const std::int64_t int64 = onnx::element_type(DType::int64).code;
    return add("Reshape", {add("Cast", {attention.inputs[operand]}, {{"to", int64}}), number(-1)});
  };

  const std::string& fresh = attention.inputs[attention.inputs[key].empty() ? query : key];
  const std::string tokens = add("Gather", {add("Shape", {fresh}), number(1)});
  const std::string filled = add("Sub", {as_list(total_length), tokens});
  for (const Operand past : {past_key, past_value}) {
    std::string& name = attention.inputs[past];
    name = add("Slice", {name, number(0), filled, number(kTokenAxis)});
  }
  // Each batch entry's new tokens end at its own last key.
  add("Sub", {add("Add", {add("ReduceMin", {as_list(last_keys)}), number(1)}), tokens});
  added.graph.nodes.back().outputs = {first_new};
  onnx::resolve_ops(added);
  return std::move(added.graph.nodes);
}

}  // namespace

std::unique_ptr<SharedCaches> SharedCaches::of(const Session& session) {
  const Session::State& state = session.state();
  const GraphDef& original = state.model().graph();
  auto readers = count_readers(original);
  const auto is_cache = [&](const NodeDef& node, int past) {
    const std::string& input = node.inputs[past];
    const std::string& output = node.outputs[past - 2];
    return has(session.inputs(), input) && !has(session.outputs(), input) && readers[input] == 1 &&
           has(session.outputs(), output) && readers[output] == 0;
  };
  const auto has_caches = [&](const NodeDef& node) {
    return node.op_type == "GroupQueryAttention" && node.function == nullptr &&
           node.inputs.size() > total_length && node.outputs.size() > 2 &&
           is_cache(node, past_key) && is_cache(node, past_value);
  };
  if (std::ranges::none_of(original.nodes, has_caches)) return nullptr;

  GraphDef graph = {{}, original.initializers, original.inputs, original.outputs};
  std::vector<CachePorts> ports;
  for (NodeDef node : original.nodes) {
    if (has_caches(node)) {
      const std::string first_new = "the first new token of " + node.outputs[1];
      for (const Operand past : {past_key, past_value}) {
        ports.push_back({node.inputs[past], node.outputs[past - 2], first_new});
      }
      std::ranges::move(cut_pasts(node, first_new), std::back_inserter(graph.nodes));
      graph.outputs.push_back({.name = first_new});
    }
    graph.nodes.push_back(std::move(node));
  }
  const auto edited =
      std::make_shared<Session::State>(state.model().with_graph(std::move(graph)), state.device(),
                                       state.options(), ScalarInputs::any_shape);
  return std::make_unique<SharedCaches>(SharedCaches{Session(edited), std::move(ports)});
}

bool fits_in_cache(const Tensor& buffer, const Tensor& present) {
  const Tensor start = buffer.slice(kTokenAxis, {0, present.shape()[kTokenAxis]});
  return start.dtype() == present.dtype() && start.shape() == present.shape();
}

void write_new_tokens(const Tensor& buffer, const Tensor& present, const Tensor& first_new) {
  const std::int64_t end = present.shape()[kTokenAxis];
  const Slice range = {std::clamp<std::int64_t>(first_new.to_vector<std::int64_t>().at(0), 0, end),
                       end};
  const Tensor place = buffer.slice(kTokenAxis, range);
  if (place.size() == 0) return;
  Buffer& to = *buffer.state().buffer;
  Queue& queue = to.device().queue();
  const Tensor tokens = kernel_ready(present.slice(kTokenAxis, range), to.device(), queue);
  Buffer& from = *tokens.state().buffer;

  const Shape& shape = buffer.shape();
  const std::size_t token_bytes = shape[3] * size_of(buffer.dtype());
  const std::size_t width = place.shape()[kTokenAxis] * token_bytes;
  from.before_read(queue);
  to.before_write(queue);
  queue.copy_rows({.to = place.state().data(),
                   .from = tokens.state().data(),
                   .rows = static_cast<std::size_t>(shape[0] * shape[1]),
                   .width = width,
                   .to_pitch = shape[kTokenAxis] * token_bytes,
                   .from_pitch = width});
  const EventPtr copied = queue.record();
  from.after_read(queue, copied);
  to.after_write(queue, copied);
  to.wait();
}

}  // namespace roost::dropin
