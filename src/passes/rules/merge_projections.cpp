#include <algorithm>
#include <list>
#include <unordered_set>

#include "graph/quantized/byte_gemm.h"
#include "graph/quantized/operands.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// Bounds the Concat that joins their weights, and the search for a sibling's columns.
constexpr std::size_t kMostSiblings = 32;

// Dynamic quantization multiplies its sums by the input's one scale times that of each column.
struct Scales {
  Value of_input;
  Value of_columns;
};

// result = matmul * scales + bias, with the matmul's rows regrouped.
struct Projection {
  Value result;
  Value matmul;
  std::optional<Scales> scales;
  std::optional<Value> bias;
};

bool has_constant_weights(Value node) {
  const Values& inputs = node.node().inputs;
  return node.as<MatMul>() != nullptr && !node.as<MatMul>()->a_format && is_float(node.dtype()) &&
         node.rank() == 2 && !node.node().constant &&
         std::all_of(inputs.begin() + 1, inputs.end(),
                     [](Value input) { return input.node().constant; });
}

bool has_constant_codes(Value node) {
  if (node.as<MatMul>() == nullptr || node.rank() != 2 || !is_byte_gemm(node)) return false;
  const ByteGemm gemm(node);
  const Value zeros = zero_points_of(gemm.b());
  return gemm.b().values.node().constant && zeros.node().constant && once_along(zeros, {0});
}

// The layout of its one row, if it is a view that repeats that.
std::optional<Layout> repeated_row(Value value) {
  const Layout layout = layout_of(value);
  const int last = value.rank() - 1;
  if (value.as<View>() == nullptr || layout.axes(0, last).strides != Dims(last) ||
      !layout.offset.is_constant()) {
    return std::nullopt;
  }
  return layout.axes(last, last + 1);
}

std::optional<Value> as_constant_row(Value value) {
  const std::optional<Layout> row = repeated_row(value);
  if (!row || !value.input(0).node().constant) return std::nullopt;
  return view(value.input(0), *row);
}

std::optional<Scales> as_scales(Value value) {
  const std::optional<Layout> row = repeated_row(value);
  if (!row || !is_map(value.input(0), Function::mul)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Value of_input = viewed(value.input(0).input(side));
    const Value of_columns = value.input(0).input(1 - side);
    if (element_count(of_input.shape()) == 1 && of_columns.node().constant) {
      return Scales{of_input, view(of_columns, *row)};
    }
  }
  return std::nullopt;
}

std::optional<Projection> match_unbiased(Value node, const Uses& uses) {
  if (has_constant_weights(node)) return Projection{node, node};
  if (!is_map(node, Function::mul) || node.rank() == 0 || node.node().constant) return std::nullopt;
  for (const int side : {0, 1}) {
    const Value floats = node.input(side);
    if (!is_map(floats, Function::cast) || !uses.is_sole(floats) || !uses.is_sole(floats.input(0)))
      continue;
    const Value sums = without_reshape(floats.input(0));
    if (!has_constant_codes(sums) || sums.dim(1) != node.dim(-1)) continue;
    if (const std::optional<Scales> scales = as_scales(node.input(1 - side))) {
      return Projection{node, sums, scales};
    }
  }
  return std::nullopt;
}

std::optional<Projection> match(Value node, const Uses& uses) {
  if (!is_map(node, Function::add) || node.rank() == 0) return match_unbiased(node, uses);
  for (const int side : {0, 1}) {
    const std::optional<Projection> inner = match_unbiased(without_reshape(node.input(side)), uses);
    if (!inner || inner->matmul.dim(1) != node.dim(-1) || !uses.is_sole(node.input(side))) continue;
    if (const std::optional<Value> bias = as_constant_row(node.input(1 - side))) {
      return Projection{node, inner->matmul, inner->scales, bias};
    }
  }
  return std::nullopt;
}

struct Group {
  std::vector<Projection> siblings;
  /// Built when the first of them is rewritten.
  std::optional<Value> wide;
};

// What it has in common with its siblings.
Values shared_by(const Projection& projection) {
  const Factor a = ContractionOperands(projection.matmul.node()).a;
  Values shared = {a.values};
  if (a.zero_points) shared.push_back(*a.zero_points);
  if (projection.scales) shared.push_back(projection.scales->of_input);
  return shared;
}

bool are_siblings(const Projection& a, const Projection& b) {
  const auto dtype = [](Value input) { return input.dtype(); };
  return a.matmul.node().op == b.matmul.node().op && shared_by(a) == shared_by(b) &&
         std::ranges::equal(a.matmul.node().inputs, b.matmul.node().inputs, {}, dtype, dtype);
}

// Codes stay in lines along the depth, as kernels read them.
Value side_by_side(Values parts, bool are_quantized) {
  if (!are_quantized) return concat(parts, 1);
  for (Value& part : parts) part = move_axis(part, 0, 1);
  return move_axis(concat(parts, 0), 0, 1);
}

// `shared` is what shared_by gives, as it has been rewritten.
Value wide_matmul(const Values& shared, const std::vector<Projection>& siblings,
                  MergedOrigins& origins) {
  using Role = Contraction::Operand;
  const Value first = siblings.front().matmul;
  const std::optional<Scales>& scales = siblings.front().scales;
  Graph& graph = first.graph();
  graph.begin_origin("");
  Values biases;
  Values column_scales;
  Dim width;
  for (const Projection& sibling : siblings) {
    width = width + sibling.matmul.dim(1);
    biases.push_back(sibling.bias.value_or(
        broadcast_to(scalar_like(sibling.result, 0), {sibling.matmul.dim(1)})));
    if (sibling.scales) column_scales.push_back(sibling.scales->of_columns);
  }
  Values inputs = {shared.front()};
  for (int i = 1; i < std::ssize(first.node().inputs); ++i) {
    const Role role = first.as<MatMul>()->operands[i];
    if (role == Role::a_zero_points) {
      inputs.push_back(shared[1]);
      continue;
    }
    const bool repeats = scales && role == Role::b_zero_points;
    Values parts;
    for (const Projection& sibling : siblings) {
      const Value part = sibling.matmul.input(i);
      parts.push_back(repeats ? once_along(part, {0}).value() : part);
    }
    inputs.push_back(broadcast_to(side_by_side(parts, first.as<MatMul>()->is_quantized()),
                                  {first.input(i).dim(0), width}));
  }
  Value wide = graph.add(first.node().op, inputs, first.dtype(), {first.dim(0), width});
  for (const Projection& sibling : siblings) {
    origins[wide.node().origin].insert(
        {sibling.matmul.node().origin, sibling.result.node().origin});
  }
  if (scales) {
    wide =
        cast(wide, shared.back().dtype()) * (reshape(shared.back(), {}) * concat(column_scales, 0));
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
  std::unordered_set<int> quantized;
  std::unordered_set<int> shared;
  // Last first, so that a matmul is met with its bias before it is met alone.
  const Values nodes = reachable(outputs);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (const auto quantizer = as_quantizer(*node))
      quantized.insert(without_reshape(quantizer->x).id());
    const std::optional<Projection> projection = match(*node, uses);
    if (!projection || !matmuls.insert(projection->matmul.id()).second) continue;
    // Each would need its own quantizer, so a wide one would have to store floats for them.
    if (quantized.contains(node->id()) && codes_under(projection->matmul.input(0))) continue;
    for (const Value value : shared_by(*projection)) shared.insert(value.id());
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
      Values inputs = shared_by(siblings.front());
      for (Value& input : inputs) input = latest.at(input.id());
      if (!wide) wide = wide_matmul(inputs, siblings, origins);
      current = columns_of(old, *wide, siblings);
    }
    if (shared.contains(old.id())) latest.emplace(old.id(), broadcast_to(current, old.shape()));
    return current;
  });
}

}  // namespace roost
