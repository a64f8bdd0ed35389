#include <algorithm>
#include <unordered_set>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// A view of a view takes a copy. A map of one such and of numbers goes before both, where it can
// join the kernel that makes their source.
std::optional<Value> before_shuffle(Value node) {
  std::optional<Value> shuffled;
  Values inputs;
  for (const Value input : node.node().inputs) {
    if (element_count(viewed(input).shape()) == 1) {
      inputs.push_back(reshape(viewed(input), {}));
      continue;
    }
    const Value inner = under_view(input);
    if (inner == input || inner.as<View>() == nullptr || input.node().constant) return std::nullopt;
    if (shuffled && (layout_of(input) != layout_of(*shuffled) ||
                     layout_of(inner) != layout_of(shuffled->input(0)) ||
                     inner.input(0).shape() != shuffled->input(0).input(0).shape())) {
      return std::nullopt;
    }
    shuffled = input;
    inputs.push_back(inner.input(0));
  }
  if (!shuffled) return std::nullopt;
  const Dims shape = shuffled->input(0).input(0).shape();
  // A border may be cropped.
  if (element_count(shape).hint() * 4 > element_count(node.shape()).hint() * 5) return std::nullopt;
  for (Value& input : inputs) input = broadcast_to(input, shape);
  const Value early = node.graph().add(node.node().op, std::move(inputs), node.dtype(), shape);
  return view(view(early, layout_of(shuffled->input(0))), layout_of(*shuffled));
}

// Maps of numbers and of a value whose last axis was split, as into heads: the same before that.
std::optional<Value> before_split(Value node, const Uses& uses, int steps_left = 8) {
  if (const Value inner = without_reshape(node); inner != node) {
    const bool splits = inner.as<Map>() != nullptr && inner.rank() > 0 &&
                        inner.rank() < node.rank() && inner.dim(-1) != node.dim(-1);
    return splits ? std::optional(inner) : std::nullopt;
  }
  if (node.as<Map>() == nullptr || is_map(node, Function::copy) || steps_left == 0)
    return std::nullopt;
  const auto is_data = [](Value input) { return element_count(viewed(input).shape()) != 1; };
  Values inputs = node.node().inputs;
  const auto data = std::ranges::find_if(inputs, is_data);
  if (std::ranges::count_if(inputs, is_data) != 1 || !uses.is_sole(*data)) return std::nullopt;
  const std::optional<Value> early = before_split(*data, uses, steps_left - 1);
  if (!early) return std::nullopt;
  for (Value& input : inputs) {
    input = &input == &*data ? *early : broadcast_to(reshape(viewed(input), {}), early->shape());
  }
  return node.graph().add(node.node().op, std::move(inputs), node.dtype(), early->shape());
}

}  // namespace

Values refine_maps(const Values& outputs) {
  std::unordered_set<int> refined;
  return rewrite(outputs, [&](Value node, const Uses& uses) -> std::optional<Value> {
    if (node.as<Map>() == nullptr || is_map(node, Function::copy) || node.node().constant) {
      return std::nullopt;
    }
    if (const std::optional<Value> early = before_shuffle(node)) return early;
    // A quantizer then joins the GEMM's epilogue.
    if (is_map(node, Function::cast) && size_of(node.dtype()) == 1) {
      if (const auto early = before_split(node, uses)) return reshape(*early, node.shape());
    }
    for (const Value input : node.node().inputs) {
      const Value inner = without_reshape(input);
      // The last axis stays, so that the map can still be a GEMM's epilogue.
      if (inner == input || inner.node().constant || inner.rank() <= node.rank() ||
          node.rank() == 0 || inner.dim(-1) != node.dim(-1) || !uses.is_sole(input) ||
          (inner.as<View>() == nullptr && !refined.contains(inner.id()))) {
        continue;
      }
      Values inputs;
      for (const Value other : node.node().inputs) inputs.push_back(reshape(other, inner.shape()));
      const auto is_copied = [](Value x) {
        return x.as<View>() != nullptr && x.input(0).as<View>() != nullptr;
      };
      if (std::ranges::any_of(inputs, is_copied)) continue;
      const Value fine = node.graph().add(node.node().op, inputs, node.dtype(), inner.shape());
      refined.insert(fine.id());
      return reshape(fine, node.shape());
    }
    return std::nullopt;
  });
}

}  // namespace roost
