#include "dropin/shared_cache.h"

#include <fmt/core.h>

#include <algorithm>
#include <unordered_map>

#include "onnx/definitions.h"
#include "onnx/node_view.h"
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

/// Whether the model takes it with any number of tokens.
bool is_growing(const ValueInfo& input) {
  return !input.shape || (input.shape->size() == 4 &&
                          !std::holds_alternative<std::int64_t>((*input.shape)[kTokenAxis]));
}

/// The last of these gives how many tokens the past has, and the position of the first new one.
std::vector<NodeDef> nodes_for_lengths(const NodeDef& attention) {
  onnx::ModelDef added = {.opsets = {{"", 17}}};
  const auto add = [&](const char* op, onnx::Names inputs, onnx::Attributes attributes = {}) {
    std::string name = fmt::format("step {} to the lengths of the cache", added.graph.nodes.size());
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
  // Each batch entry's new tokens end at its own last key.
  const std::string shortest = add("Add", {add("ReduceMin", {as_list(last_keys)}), number(1)});
  add("Sub",
      {add("Concat", {as_list(total_length), shortest}, {{"axis", std::int64_t{0}}}), tokens});
  onnx::resolve_ops(added);
  return std::move(added.graph.nodes);
}

}  // namespace

std::vector<CachePorts> cache_ports(const Session& session) {
  const GraphDef& graph = session.state().model().graph();
  auto readers = count_readers(graph);
  const auto is_among = [](const std::vector<ValueInfo>& ports, const std::string& name) {
    return std::ranges::count(ports, name, &ValueInfo::name) != 0;
  };
  std::vector<CachePorts> ports;
  const auto consider = [&](const NodeDef& node, int input, int output) {
    if (std::ssize(node.inputs) <= input || std::ssize(node.outputs) <= output) return;
    const std::string& past = node.inputs[input];
    if (is_among(session.inputs(), past) && !is_among(session.outputs(), past) &&
        readers[past] == 1 && is_among(session.outputs(), node.outputs[output])) {
      ports.push_back({past, node.outputs[output]});
    }
  };
  for (const NodeDef& node : graph.nodes) {
    if (node.function != nullptr) continue;
    if (node.op_type == "TensorScatter") consider(node, 0, 0);
    if (node.op_type != "GroupQueryAttention") continue;
    for (const Operand past : {past_key, past_value}) consider(node, past, past - 2);
  }
  return ports;
}

std::unique_ptr<SharedCaches> SharedCaches::of(const Session& session) {
  const Session::State& state = session.state();
  const GraphDef& original = state.model().graph();
  auto readers = count_readers(original);
  const std::vector<CachePorts> all = cache_ports(session);
  const auto is_cache = [&](const NodeDef& node, int past) {
    const std::string& name = node.inputs[past];
    return std::ranges::count(all, name, &CachePorts::past) != 0 &&
           is_growing(*std::ranges::find(session.inputs(), name, &ValueInfo::name)) &&
           readers[node.outputs[past - 2]] == 0;
  };

  const NodeDef* first = nullptr;
  std::vector<CachePorts> ports;
  for (const NodeDef& node : original.nodes) {
    // The rows of a sliding cache move, so all of it is read and written.
    if (node.op_type != "GroupQueryAttention" || node.function != nullptr ||
        onnx::NodeView(node, nullptr).flag("sliding_window_cache") ||
        node.inputs.size() <= total_length || node.outputs.size() < 3 ||
        !is_cache(node, past_key) || !is_cache(node, past_value)) {
      continue;
    }
    if (first == nullptr) first = &node;
    for (const Operand length : {last_keys, total_length}) {
      if (node.inputs[length] != first->inputs[length]) return nullptr;
    }
    for (const Operand past : {past_key, past_value}) {
      ports.push_back({node.inputs[past], node.outputs[past - 2]});
    }
  }
  if (first == nullptr) return nullptr;

  GraphDef graph = {{original.nodes.data(), first}, original.initializers, original.inputs};
  std::ranges::move(nodes_for_lengths(*first), std::back_inserter(graph.nodes));
  graph.outputs = {{.name = graph.nodes.back().outputs[0]}};
  const Session lengths(std::make_shared<Session::State>(state.model().with_graph(std::move(graph)),
                                                         state.device(), state.options(),
                                                         ScalarInputs::any_shape));
  return std::make_unique<SharedCaches>(SharedCaches{lengths, std::move(ports)});
}

CacheStep::CacheStep(const Tensor& lengths) {
  const std::vector numbers = lengths.to_vector<std::int64_t>();
  filled_ = std::max<std::int64_t>(numbers.at(0), 0);
  first_new_ = std::clamp<std::int64_t>(numbers.at(1), 0, filled_);
}

Tensor CacheStep::past_in(const Tensor& buffer) const {
  return buffer.slice(kTokenAxis, {0, filled_});
}

bool CacheStep::fits(const Tensor& buffer, const Tensor& present) {
  const Tensor start = buffer.slice(kTokenAxis, {0, present.shape()[kTokenAxis]});
  return start.dtype() == present.dtype() && start.shape() == present.shape();
}

void CacheStep::write(const Tensor& buffer, const Tensor& present) const {
  const Slice range = {first_new_, present.shape()[kTokenAxis]};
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
