#include "graph/graph.h"

#include <algorithm>
#include <utility>

#include "graph/build.h"
#include "graph/shape_arithmetic.h"
#include "graph/verify.h"
#include "tensor/fail.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

// The host reads such an input on every run, so it had better be a parameter and not data.
constexpr std::int64_t kMostDecidingElements = 256;

void check_deciding(Value input) {
  if (element_count(input.shape()).hint() <= kMostDecidingElements) return;
  fail(
      "a shape or a condition depends on the data of an input of shape {}, but only inputs "
      "of up to {} elements may decide one",
      shape_text(input), kMostDecidingElements);
}

// Covers what commonly tells nodes apart; equality decides the rest.
std::size_t hash_of(const Node& node) {
  std::size_t hash = node.op.index();
  const auto mix = [&](auto value) {
    hash = (hash ^ static_cast<std::size_t>(value)) * 0x9E3779B97F4A7C15U + (hash >> 29U);
  };
  for (const Value input : node.inputs) mix(input.id());
  for (const Dim& dim : node.shape) {
    mix(dim.hint());
    // Thousands of inputs may have the same hints.
    mix(dim.as_symbol().value_or(-1));
  }
  if (const auto* input = std::get_if<Input>(&node.op)) mix(input->index);
  if (const auto* view = std::get_if<View>(&node.op)) mix(view->layout.offset.hint());
  if (const auto* values = std::get_if<DimValues>(&node.op)) {
    for (const Dim& dim : values->elements) mix(dim.hint());
  }
  if (const auto* constant = std::get_if<Constant>(&node.op)) {
    const Tensor& tensor = constant->tensor;
    const auto* data = reinterpret_cast<const char*>(tensor.state().data());
    mix(tensor.size() > Constant::kComparedByContent
            ? std::hash<const void*>()(data)
            : std::hash<std::string_view>()({data, tensor.size() * size_of(node.dtype)}));
  }
  return hash;
}

bool is_constant(const Node& node) {
  if (std::holds_alternative<Input>(node.op) || is_loop_op(node.op)) return false;
  if (const auto* constant = std::get_if<Constant>(&node.op)) return !constant->packed;
  if (!std::all_of(node.inputs.begin(), node.inputs.end(),
                   [](Value input) { return input.node().constant; })) {
    return false;
  }
  const Dims dims = dims_of(node);
  return std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_constant(); });
}

void fold_view_of_view(Node& node, Guards& guards) {
  Layout& layout = std::get<View>(node.op).layout;
  layout = std::move(layout).normalized();
  while (const auto* inner = node.inputs[0].as<View>()) {
    std::optional<Layout> both = compose(layout, inner->layout, guards);
    if (!both) break;
    layout = std::move(*both);
    node.inputs[0] = node.inputs[0].input(0);
  }
}

}  // namespace

Graph::Graph(Guards& guards, Evaluator evaluator, Deriver deriver)
    : guards_(guards), evaluator_(std::move(evaluator)), deriver_(std::move(deriver)) {}

Value Graph::add(Op op, Values inputs, DType dtype, Dims shape) {
  Node node{std::move(op), std::move(inputs), dtype, std::move(shape), this};
  verify(node);
  // Whether a tensor is empty changes its plan.
  for (const Dim& dim : node.shape) {
    if (!dim.is_constant() && !dim.as_symbol() && !guards_.less(0, dim)) guards_.fix(dim);
  }
  if (const auto* view = std::get_if<View>(&node.op)) {
    fold_view_of_view(node, guards_);
    if (view->layout.is_dense() && node.shape == node.inputs[0].shape()) return node.inputs[0];
  }
  if (std::optional<Dims> elements = fold_shape_arithmetic(node)) {
    node.op = DimValues{std::move(*elements)};
    node.inputs.clear();
  }

  const std::size_t hash = hash_of(node);
  for (auto [match, end] = by_hash_.equal_range(hash); match != end; ++match) {
    const Node& other = *match->second;
    if (other.inputs == node.inputs && other.dtype == dtype && other.shape == node.shape &&
        other.op == node.op) {
      return Value(&other);
    }
  }
  node.id = static_cast<int>(nodes_.size());
  node.origin = origin_;
  node.constant = is_constant(node);
  const Node* added = &nodes_.emplace_back(std::move(node));
  by_hash_.emplace(hash, added);
  return Value(added);
}

Tensor Graph::fix(Value value) {
  if (const auto* constant = value.as<Constant>()) return constant->tensor;
  for (const Value source : reachable({value})) {
    for (const Dim& dim : dims_of(source.node())) guards_.fix(dim);
    const auto* input = source.as<Input>();
    if (input == nullptr) continue;
    check_deciding(source);
    if (std::find(fixed_inputs_.begin(), fixed_inputs_.end(), input->index) ==
        fixed_inputs_.end()) {
      fixed_inputs_.push_back(input->index);
    }
  }
  return evaluator_({value}).front();
}

Dims Graph::derive(const Values& scalars) {
  for (const Value source : reachable(scalars)) {
    if (source.as<Input>() == nullptr) continue;
    check_deciding(source);
    guards_.less_equal(element_count(source.shape()), kMostDecidingElements);
  }
  const int origin = origin_;
  Dims dims = deriver_(scalars);
  origin_ = origin;
  return dims;
}

bool Graph::holds(Value condition) {
  if (const std::optional<Scalar> known = known_scalar(condition)) return known->integer != 0;
  for (const Condition& asked : conditions_) {
    if (asked.value == condition) return asked.holds;
  }
  const bool answer = evaluator_({condition}).front().bytes().front() != std::byte{0};
  conditions_.push_back({condition, answer});
  return answer;
}

void Graph::begin_origin(std::string name) {
  origin_ = static_cast<int>(origin_names_.size());
  origin_names_.push_back(std::move(name));
}

Dims dims_of(const Node& node) {
  Dims dims = node.shape;
  if (const auto* values = std::get_if<DimValues>(&node.op)) {
    dims.insert(dims.end(), values->elements.begin(), values->elements.end());
  } else if (const auto* view = std::get_if<View>(&node.op)) {
    dims.insert(dims.end(), view->layout.strides.begin(), view->layout.strides.end());
    dims.push_back(view->layout.offset);
  } else if (const auto* scanned = std::get_if<Scanned>(&node.op)) {
    dims.insert(dims.end(), {scanned->offset, scanned->step});
  } else if (const auto* loop = std::get_if<Loop>(&node.op)) {
    dims.push_back(loop->trips);
  } else if (const Window* window = window_of(node.op)) {
    for (const WindowAxis& axis : *window) dims.push_back(axis.pad);
  }
  return dims;
}

std::string shape_text(Value x) { return to_string(hints(x.shape())); }

Values reachable(const Values& outputs) {
  int last = -1;
  for (const Value output : outputs) last = std::max(last, output.id());
  std::vector<bool> seen(last + 1);
  // The ids lie beside the values, so that sorting does not visit the nodes.
  std::vector<std::pair<int, Value>> found;
  const auto add = [&](const Values& values) {
    for (const Value value : values) {
      if (!seen[value.id()]) found.emplace_back(value.id(), value);
      seen[value.id()] = true;
    }
  };
  add(outputs);
  // NOLINTNEXTLINE(modernize-loop-convert): the list grows meanwhile.
  for (std::size_t next = 0; next < found.size(); ++next) add(found[next].second.node().inputs);
  std::sort(found.begin(), found.end(),
            [](const auto& a, const auto& b) { return a.first < b.first; });
  Values sorted;
  sorted.reserve(found.size());
  for (const auto& [id, value] : found) sorted.push_back(value);
  return sorted;
}

}  // namespace roost
