// A gated layer, such as SwiGLU, combines column c of a projection with column c + N / 2. Once the
// weights are interleaved those two sums are neighbours, which a GEMM holds in one thread.
#include <algorithm>
#include <map>
#include <unordered_set>

#include "graph/quantized/operands.h"
#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

/// Each distinct reader of a value, by its id. An output has a reader that is no node.
using Readers = std::unordered_map<int, std::vector<std::optional<Value>>>;

Readers readers_in(const Values& outputs, const Values& nodes) {
  Readers readers;
  for (const Value output : outputs) readers[output.id()].emplace_back();
  for (const Value node : nodes) {
    for (const Value input : node.node().inputs) {
      auto& of_input = readers[input.id()];
      if (of_input.empty() || of_input.back() != node) of_input.emplace_back(node);
    }
  }
  return readers;
}

bool is_even_projection(Value node) {
  if (node.as<MatMul>() == nullptr || node.as<MatMul>()->a_format || node.rank() != 2 ||
      !is_float(node.dtype()) || node.node().constant || node.dim(1).hint() % 2 != 0) {
    return false;
  }
  // Weights that the model dequantizes would no longer be known as codes, and not stay packed.
  if (!codes_under_columns(node.input(1)).empty()) return false;
  return std::ranges::all_of(std::span(node.node().inputs).subspan(1), [&](Value weights) {
    return weights.node().constant && weights.rank() == 2 && weights.dim(1) == node.dim(1);
  });
}

// A map or a reshape that keeps each element in its row and column.
bool keeps_columns(const std::optional<Value>& reader, Value source) {
  return reader && reader->rank() > 0 && reader->dim(-1) == source.dim(-1) &&
         ((reader->as<Map>() != nullptr && !is_map(*reader, Function::copy)) ||
          without_reshape(*reader) == source);
}

// Which half of its input's columns a view is, in all rows.
std::optional<int> half_in(const std::optional<Value>& reader, const Dim& half) {
  if (!reader || reader->as<View>() == nullptr || reader->rank() == 0) return std::nullopt;
  Layout expected = Layout::dense(reader->shape());
  for (Dim& stride : std::span(expected.strides).first(expected.rank() - 1)) stride = stride * 2;
  const Layout& layout = reader->as<View>()->layout;
  const bool fits = reader->dim(-1) == half && layout.strides == expected.strides &&
                    element_count(layout.shape) * 2 == element_count(reader->input(0).shape());
  if (!fits || (layout.offset != 0 && layout.offset != half)) return std::nullopt;
  return layout.offset == 0 ? 0 : 1;
}

// Whether a few maps lead from both halves to one value, and nothing else reads them on the way.
bool converge(Value first, Value second, const Readers& readers) {
  constexpr int kMostMaps = 32;
  std::map<int, Value> open = {{first.id(), first}, {second.id(), second}};
  for (int maps = 0; open.size() > 1; ++maps) {
    const Value earliest = open.extract(open.begin()).mapped();
    for (const std::optional<Value>& reader : readers.at(earliest.id())) {
      if (maps == kMostMaps || !keeps_columns(reader, earliest)) return false;
      open.emplace(reader.value().id(), reader.value());
    }
  }
  return true;
}

struct GatedLayer {
  /// The matmul, and then each of the maps, such as a bias, that it passes through whole.
  Values chain;
  Values halves;
};

std::optional<GatedLayer> match(Value matmul, const Readers& readers) {
  GatedLayer layer{{matmul}, {matmul, matmul}};
  const auto* next = &readers.at(matmul.id());
  while (next->size() == 1 && keeps_columns(next->front(), layer.chain.back())) {
    layer.chain.push_back(next->front().value());
    next = &readers.at(layer.chain.back().id());
  }
  if (next->size() != 2) return std::nullopt;
  for (const std::optional<Value>& reader : *next) {
    const std::optional<int> half = half_in(reader, matmul.dim(1).hint() / 2);
    if (!half) return std::nullopt;
    layer.halves[*half] = reader.value();
  }
  if (std::ranges::count(layer.halves, matmul) > 0 ||
      !converge(layer.halves[0], layer.halves[1], readers)) {
    return std::nullopt;
  }
  return layer;
}

// It asks about plain weights, so that the plans for all counts of rows agree, and share one copy.
bool takes_pairs(Value projection, const Backend& backend) {
  const Value left = projection.input(0);
  const std::optional<Match> kernel =
      backend.select(matmul(left, broadcast_to(scalar_like(left, 0), {left.dim(1), 2})));
  return kernel && kernel->absorbs.pairs;
}

// [N / 2, depth]. Merged projections give their own weights, which saves a copy of the merged ones.
Value lines_of_half(Value weights, int half) {
  const Value lines = move_axis(weights, 0, 1);
  const auto is_joined = [](Value x, int axis) {
    return x.as<Concat>() != nullptr && x.as<Concat>()->axis == axis &&
           x.node().inputs.size() == 2 && x.input(0).shape() == x.input(1).shape();
  };
  if (is_joined(lines, 0)) return lines.input(half);
  if (is_joined(weights, 1)) return move_axis(weights.input(half), 0, 1);
  const std::int64_t count = lines.dim(0).hint() / 2;
  return slice(lines, 0, half * count, count);
}

Value interleaved(Value matmul) {
  Values inputs = matmul.node().inputs;
  for (Value& weights : std::span(inputs).subspan(1)) {
    const Value pairs = concat(
        {unsqueeze(lines_of_half(weights, 0), 1), unsqueeze(lines_of_half(weights, 1), 1)}, 1);
    weights = move_axis(reshape(pairs, {weights.dim(1), weights.dim(0)}), 0, 1);
  }
  return matmul.graph().add(matmul.node().op, std::move(inputs), matmul.dtype(), matmul.shape());
}

// The chain, as it has been rewritten, for one half of the columns.
Value half_of(const Values& chain, int half) {
  const std::int64_t count = chain.front().dim(1).hint() / 2;
  Graph& graph = chain.front().graph();
  graph.resume_origin(chain.front().node().origin);
  Value result = slice(interleaved(chain.front()), 1, half, count, 2);
  for (std::size_t link = 1; link < chain.size(); ++link) {
    const Node& node = chain[link].node();
    graph.resume_origin(node.origin);
    Dims shape = node.shape;
    shape.back() = count;
    if (chain[link].as<View>() != nullptr) {
      result = reshape(result, shape);
      continue;
    }
    Values inputs = node.inputs;
    for (Value& input : inputs) {
      input = input == chain[link - 1] ? result : slice(input, -1, half * count, count);
    }
    result = graph.add(node.op, std::move(inputs), node.dtype, shape);
  }
  return result;
}

}  // namespace

Values pair_gated_columns(const Values& outputs, const Backend& backend) {
  const Values nodes = reachable(outputs);
  const Readers readers = readers_in(outputs, nodes);
  std::unordered_map<int, GatedLayer> by_half;
  std::unordered_set<int> links;
  for (const Value node : nodes) {
    if (!is_even_projection(node)) continue;
    const std::optional<GatedLayer> layer = match(node, readers);
    if (!layer || !takes_pairs(node, backend)) continue;
    for (const Value half : layer->halves) by_half.emplace(half.id(), *layer);
    for (const Value link : layer->chain) links.insert(link.id());
  }
  std::unordered_map<int, Value> latest;
  return rebuild(outputs, [&](Value old, Value current) {
    if (links.contains(old.id())) latest.emplace(old.id(), current);
    const auto found = by_half.find(old.id());
    if (found == by_half.end()) return current;
    Values chain = found->second.chain;
    for (Value& link : chain) link = latest.at(link.id());
    return reshape(half_of(chain, old == found->second.halves[0] ? 0 : 1), old.shape());
  });
}

}  // namespace roost
