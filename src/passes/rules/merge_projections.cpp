#include <map>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// result = product + bias, with the product's rows regrouped.
struct Projection {
  Value result;
  Value product;
  Value bias;
};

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
  if (!is_map(node, Function::add) || node.rank() == 0) return std::nullopt;
  for (const int side : {0, 1}) {
    const Value product = without_reshape(node.input(side));
    if (product.as<MatMul>() == nullptr || product.rank() != 2 || product.dim(1) != node.dim(-1) ||
        !product.input(1).node().constant || !uses.is_sole(node.input(side))) {
      continue;
    }
    if (const std::optional<Value> bias = as_constant_row(node.input(1 - side))) {
      return Projection{node, product, *bias};
    }
  }
  return std::nullopt;
}

}  // namespace

Values merge_projections(const Values& outputs) {
  const Uses uses(outputs);
  std::map<int, std::vector<Projection>> by_input;
  std::unordered_map<int, int> input_of;
  for (const Value node : reachable(outputs)) {
    if (const std::optional<Projection> projection = match(node, uses)) {
      by_input[projection->product.input(0).id()].push_back(*projection);
      input_of.emplace(node.id(), projection->product.input(0).id());
    }
  }
  // Each sibling builds the same wide product, so the graph holds it once.
  return rebuild(outputs, [&](Value old, Value current) {
    const auto input = input_of.find(old.id());
    if (input == input_of.end() || by_input[input->second].size() < 2) return current;
    const std::optional<Projection> mine = match(current, uses);
    if (!mine) return current;
    Values weights;
    Values biases;
    Dim start;
    Dim width;
    for (const Projection& sibling : by_input[input->second]) {
      if (sibling.result == old) start = width;
      width = width + sibling.product.dim(1);
      weights.push_back(sibling.product.input(1));
      biases.push_back(sibling.bias);
    }
    Dims shape = old.shape();
    shape.back() = width;
    const Value wide = reshape(matmul(mine->product.input(0), concat(weights, 1)), shape);
    return slice(wide + concat(biases, 0), -1, start, old.dim(-1));
  });
}

}  // namespace roost
