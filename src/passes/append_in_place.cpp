#include "passes/append_in_place.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "graph/build.h"
#include "passes/rewrite.h"

namespace roost {
namespace {

// The outputs that extend an input, one at most for each. Caches have three axes or more; a
// matrix or a list is more likely joined just once.
Values presents_among(const Values& outputs) {
  Values presents;
  std::unordered_set<int> pasts;
  for (const Value output : outputs) {
    const auto* concat = output.as<Concat>();
    if (concat == nullptr || output.rank() < 3 || output.node().inputs.size() != 2 ||
        element_count(output.shape()).hint() == 0) {
      continue;
    }
    const Value past = output.input(0);
    if (past.as<Input>() != nullptr && !past.dim(concat->axis).is_constant() &&
        pasts.insert(past.id()).second) {
      presents.push_back(output);
    }
  }
  return presents;
}

Capacity capacity_of(Value present, int axis) {
  constexpr std::int64_t kMostSpareBytes = 4 << 20;
  constexpr std::int64_t kMostSpareCells = 256;
  const std::int64_t cell_bytes = element_count(present.shape()).hint() / present.dim(axis).hint() *
                                  static_cast<std::int64_t>(size_of(present.dtype()));
  return {present.dim(axis), std::min(kMostSpareBytes / cell_bytes, kMostSpareCells)};
}

}  // namespace

std::int64_t Capacity::at(std::int64_t cells) const {
  return static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::max(cells, least)));
}

void fix_single_steps(const Values& outputs) {
  for (const Value present : presents_among(outputs)) {
    for (const Dim& dim : present.input(1).shape()) {
      if (dim.hint() == 1) present.guards().fix(dim);
    }
  }
}

Growth append_in_place(const Values& outputs) {
  const Values presents = presents_among(outputs);
  if (presents.empty()) return {outputs};
  Graph& graph = presents.front().graph();
  Growth growth;
  Dims rooms;
  std::vector<int> steady;
  std::unordered_map<int, Value> buffers;
  for (const Value present : presents) {
    const int axis = present.as<Concat>()->axis;
    const Capacity capacity = capacity_of(present, axis);
    const auto known = std::find(growth.capacities.begin(), growth.capacities.end(), capacity);
    const auto position = known - growth.capacities.begin();
    if (known == growth.capacities.end()) {
      growth.capacities.push_back(capacity);
      rooms.push_back(graph.guards().add_symbol(capacity.at(capacity.length.hint())));
    }
    const Value past = present.input(0);
    Dims shape = past.shape();
    shape[axis] = rooms[position];
    const Value buffer = graph.add(past.node().op, {}, past.dtype(), shape);
    buffers.emplace(past.id(), buffer);
    buffers.emplace(present.id(), buffer);
    for (const Dim& dim : present.input(1).shape()) dim.collect_symbols(steady);
  }
  for (int symbol = 0; symbol < std::ssize(graph.guards().symbol_hints()); ++symbol) {
    if (std::find(steady.begin(), steady.end(), symbol) == steady.end()) {
      growth.decode_symbols.push_back(symbol);
    }
  }

  growth.outputs = rebuild(outputs, [&](Value old, Value current) {
    const auto found = buffers.find(old.id());
    if (found == buffers.end()) return current;
    Value buffer = found->second;
    if (const auto* concat = old.as<Concat>()) {
      buffer = graph.add(Append{concat->axis, old.input(0).dim(concat->axis)},
                         {buffer, current.input(1)}, buffer.dtype(), buffer.shape());
    }
    return view(buffer, {old.shape(), Layout::dense(buffer.shape()).strides, 0});
  });
  return growth;
}

}  // namespace roost
