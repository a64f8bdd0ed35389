#include <algorithm>
#include <list>
#include <unordered_set>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// Each sibling builds the merged product, so the work grows with the square of this.
constexpr std::size_t kMostSiblings = 32;

// result = product + bias, with the product's rows regrouped.
struct Projection {
  Value result;
  Value product;
  std::optional<Value> bias;
};

// Integer products stay apart: each has a scale of its own to apply as it stores its sums.
bool has_constant_weights(Value node) {
  const Values& inputs = node.node().inputs;
  return (node.as<MatMul>() != nullptr || node.as<QuantizedMatMul>() != nullptr) &&
         is_float(node.dtype()) && node.rank() == 2 && !node.node().constant &&
         std::all_of(inputs.begin() + 1, inputs.end(),
                     [](Value input) { return input.node().constant; });
}

std::optional<Value> as_constant_row(Value value) {
  const Layout layout = layout_of(value);
  const int last = value.rank() - 1;
  if (value.as<View>() == nullptr || !value.input(0).node().constant ||
      layout.axes(0, last).strides != Dims(last) || !layout.offset.is_constant()) {
    return std::nullopt;
  }
  return view(value.input(0), layout.axes(last, last + 1));
}

std::optional<Projection> match(Value node, const Uses& uses) {
  if (has_constant_weights(node)) return Projection{node, node};
  if (!is_map(node, Function::add) || node.rank() == 0) return std::nullopt;
  for (const int side : {0, 1}) {
    const Value product = without_reshape(node.input(side));
    if (!has_constant_weights(product) || product.dim(1) != node.dim(-1) ||
        !uses.is_sole(node.input(side))) {
      continue;
    }
    if (const std::optional<Value> bias = as_constant_row(node.input(1 - side))) {
      return Projection{node, product, bias};
    }
  }
  return std::nullopt;
}

bool are_siblings(const Projection& a, const Projection& b) {
  return a.product.node().op == b.product.node().op &&
         a.product.node().inputs.size() == b.product.node().inputs.size();
}

// Each sibling builds the same wide product, so the graph holds it once.
Value slice_of_merged(Value result, Value input, const std::vector<Projection>& siblings) {
  const Value first = siblings.front().product;
  Values inputs = {input};
  for (int i = 1; i < std::ssize(first.node().inputs); ++i) {
    Values parts;
    for (const Projection& sibling : siblings) parts.push_back(sibling.product.input(i));
    inputs.push_back(concat(parts, first.as<MatMul>() != nullptr ? 1 : 0));
  }
  Values biases;
  Dim start;
  Dim width;
  for (const Projection& sibling : siblings) {
    if (sibling.result == result) start = width;
    width = width + sibling.product.dim(1);
    biases.push_back(
        sibling.bias.value_or(broadcast_to(scalar_like(first, 0), {sibling.product.dim(1)})));
  }
  Value wide = input.graph().add(first.node().op, inputs, first.dtype(), {first.dim(0), width});
  if (std::any_of(siblings.begin(), siblings.end(),
                  [](const Projection& one) { return one.bias; })) {
    wide = wide + concat(biases, 0);
  }
  return reshape(slice(wide, 1, start, result.dim(-1)), result.shape());
}

}  // namespace

Values merge_projections(const Values& outputs) {
  const Uses uses(outputs);
  std::unordered_map<int, std::list<std::vector<Projection>>> by_input;
  std::unordered_map<int, const std::vector<Projection>*> by_result;
  std::unordered_set<int> products;
  // Last first, so that a product is met with its bias before it is met alone.
  const Values nodes = reachable(outputs);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const std::optional<Projection> projection = match(*node, uses);
    if (!projection || !products.insert(projection->product.id()).second) continue;
    auto& groups = by_input[projection->product.input(0).id()];
    auto group = std::find_if(groups.begin(), groups.end(), [&](const auto& siblings) {
      return are_siblings(siblings.front(), *projection);
    });
    if (group == groups.end() || group->size() == kMostSiblings) {
      group = groups.emplace(groups.begin());
    }
    group->insert(group->begin(), *projection);
    by_result.emplace(node->id(), &*group);
  }

  std::unordered_map<int, Value> latest;
  return rebuild(outputs, [&](Value old, Value current) {
    if (const auto mine = by_result.find(old.id()); mine != by_result.end()) {
      const std::vector<Projection>& siblings = *mine->second;
      const Value input = siblings.front().product.input(0);
      if (siblings.size() > 1) current = slice_of_merged(old, latest.at(input.id()), siblings);
    }
    if (by_input.contains(old.id())) latest.emplace(old.id(), broadcast_to(current, old.shape()));
    return current;
  });
}

}  // namespace roost
