#include <algorithm>
#include <list>
#include <unordered_set>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// Bounds the Concat that joins their weights, and the search for a sibling's columns.
constexpr std::size_t kMostSiblings = 32;

// result = matmul + bias, with the matmul's rows regrouped.
struct Projection {
  Value result;
  Value matmul;
  std::optional<Value> bias;
};

// Integer matmuls stay apart: each has a scale of its own to apply as it stores its sums.
bool has_constant_weights(Value node) {
  const Values& inputs = node.node().inputs;
  return node.as<MatMul>() != nullptr && !node.as<MatMul>()->a_format && is_float(node.dtype()) &&
         node.rank() == 2 && !node.node().constant &&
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
    const Value matmul = without_reshape(node.input(side));
    if (!has_constant_weights(matmul) || matmul.dim(1) != node.dim(-1) ||
        !uses.is_sole(node.input(side))) {
      continue;
    }
    if (const std::optional<Value> bias = as_constant_row(node.input(1 - side))) {
      return Projection{node, matmul, bias};
    }
  }
  return std::nullopt;
}

struct Group {
  std::vector<Projection> siblings;
  /// Built when the first of them is rewritten.
  std::optional<Value> wide;
};

bool are_siblings(const Projection& a, const Projection& b) {
  const auto dtype = [](Value input) { return input.dtype(); };
  return a.matmul.node().op == b.matmul.node().op &&
         std::ranges::equal(a.matmul.node().inputs, b.matmul.node().inputs, {}, dtype, dtype);
}

// Codes stay in lines along the depth, as kernels read them.
Value side_by_side(Values parts, bool are_quantized) {
  if (!are_quantized) return concat(parts, 1);
  for (Value& part : parts) part = move_axis(part, 0, 1);
  return move_axis(concat(parts, 0), 0, 1);
}

Value wide_matmul(Value input, const std::vector<Projection>& siblings, MergedOrigins& origins) {
  const Value first = siblings.front().matmul;
  input.graph().begin_origin("");
  Values inputs = {input};
  for (int i = 1; i < std::ssize(first.node().inputs); ++i) {
    Values parts;
    for (const Projection& sibling : siblings) parts.push_back(sibling.matmul.input(i));
    inputs.push_back(side_by_side(parts, first.as<MatMul>()->is_quantized()));
  }
  Values biases;
  Dim width;
  for (const Projection& sibling : siblings) {
    width = width + sibling.matmul.dim(1);
    biases.push_back(
        sibling.bias.value_or(broadcast_to(scalar_like(first, 0), {sibling.matmul.dim(1)})));
  }
  const Value wide =
      input.graph().add(first.node().op, inputs, first.dtype(), {first.dim(0), width});
  for (const Projection& sibling : siblings) {
    origins[wide.node().origin].insert(
        {sibling.matmul.node().origin, sibling.result.node().origin});
  }
  const auto has_bias = [](const Projection& sibling) { return sibling.bias.has_value(); };
  return std::any_of(siblings.begin(), siblings.end(), has_bias) ? wide + concat(biases, 0) : wide;
}

Value columns_of(Value result, Value wide, const std::vector<Projection>& siblings) {
  Dim start;
  for (auto sibling = siblings.begin(); sibling->result != result; ++sibling) {
    start = start + sibling->matmul.dim(1);
  }
  result.graph().resume_origin(result.node().origin);
  return reshape(slice(wide, 1, start, result.dim(-1)), result.shape());
}

}  // namespace

Values merge_projections(const Values& outputs, MergedOrigins& origins) {
  const Uses uses(outputs);
  std::unordered_map<int, std::list<Group>> by_input;
  std::unordered_map<int, Group*> by_result;
  std::unordered_set<int> matmuls;
  // Last first, so that a matmul is met with its bias before it is met alone.
  const Values nodes = reachable(outputs);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const std::optional<Projection> projection = match(*node, uses);
    if (!projection || !matmuls.insert(projection->matmul.id()).second) continue;
    auto& groups = by_input[projection->matmul.input(0).id()];
    auto group = std::find_if(groups.begin(), groups.end(), [&](const Group& other) {
      return are_siblings(other.siblings.front(), *projection);
    });
    if (group == groups.end() || group->siblings.size() == kMostSiblings) {
      group = groups.emplace(groups.begin());
    }
    group->siblings.insert(group->siblings.begin(), *projection);
    by_result.emplace(node->id(), &*group);
  }

  std::unordered_map<int, Value> latest;
  return rebuild(outputs, [&](Value old, Value current) {
    if (const auto mine = by_result.find(old.id());
        mine != by_result.end() && mine->second->siblings.size() > 1) {
      auto& [siblings, wide] = *mine->second;
      const Value input = latest.at(siblings.front().matmul.input(0).id());
      if (!wide) wide = wide_matmul(input, siblings, origins);
      current = columns_of(old, *wide, siblings);
    }
    if (by_input.contains(old.id())) latest.emplace(old.id(), broadcast_to(current, old.shape()));
    return current;
  });
}

}  // namespace roost
