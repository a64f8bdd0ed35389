#include "passes/append_in_place.h"

#include <algorithm>
#include <bit>
#include <unordered_map>
#include <unordered_set>

#include "graph/build.h"
#include "graph/ragged_cache.h"
#include "passes/rewrite.h"
#include "tensor/index_in.h"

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

// Whether its updates are whole rows of an input, along one axis. Their positions are computed a
// second time, to save what was there.
bool overwrites_rows(Value scatter) {
  const Dims& updates = scatter.input(1).shape();
  if (scatter.input(0).as<Input>() == nullptr || std::ssize(updates) != scatter.rank())
    return false;
  int shorter = 0;
  for (int axis = 0; axis < scatter.rank(); ++axis) shorter += updates[axis] != scatter.dim(axis);
  return shorter == 1 &&
         std::ranges::none_of(reachable({scatter.input(2)}), is_float, &Value::dtype);
}

// The outputs that are an input, which nothing else reads, with new rows scattered into it.
Values overwrites_among(const Values& outputs) {
  Values found;
  std::optional<Uses> uses;
  for (const Value output : outputs) {
    const auto* scatter = output.as<Scatter>();
    if (scatter == nullptr || *scatter != Scatter{} || output.rank() < 3 ||
        element_count(output.shape()).hint() == 0 || std::ranges::count(outputs, output) > 1) {
      continue;
    }
    if (!uses) uses.emplace(outputs);
    const Value base = output.input(0);
    const std::optional<RaggedAppend> append = RaggedAppend::of(output);
    const bool suits =
        append ? uses->is_sole(base.input(1)) && uses->is_sole(append->past) &&
                     (base.input(1) == append->past || uses->is_sole(base.input(1).input(0)))
               : overwrites_rows(output);
    if (suits && uses->is_sole(base)) found.push_back(output);
  }
  return found;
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
  // A prompt has the same past as a step here, so its plan must also turn a step away.
  for (const Value present : overwrites_among(outputs)) {
    for (int axis = 0; axis < present.rank(); ++axis) {
      const Dim& dim = present.input(1).dim(axis);
      if (dim.hint() == 1 || dim != present.dim(axis)) present.guards().equal(dim, 1);
    }
  }
}

Growth append_in_place(const Values& outputs) {
  const Values presents = presents_among(outputs);
  const Values overwritten = overwrites_among(outputs);
  if (presents.empty() && overwritten.empty()) return {outputs};
  Graph& graph = outputs.front().graph();
  Growth growth;
  Dims rooms;
  const auto buffer_for = [&](Value past, Value present, int axis) {
    const Capacity capacity = capacity_of(present, axis);
    const auto known = std::find(growth.capacities.begin(), growth.capacities.end(), capacity);
    const auto position = known - growth.capacities.begin();
    if (known == growth.capacities.end()) {
      growth.capacities.push_back(capacity);
      rooms.push_back(graph.guards().add_symbol(capacity.at(capacity.length.hint())));
    }
    Dims shape = past.shape();
    shape[axis] = rooms[position];
    return graph.add(past.node().op, {}, past.dtype(), shape);
  };

  std::vector<int> steady;
  std::unordered_map<int, Value> buffers;
  for (const Value present : presents) {
    const Value buffer = buffer_for(present.input(0), present, present.as<Concat>()->axis);
    buffers.emplace(present.input(0).id(), buffer);
    buffers.emplace(present.id(), buffer);
    for (const Dim& dim : present.input(1).shape()) dim.collect_symbols(steady);
  }
  for (const Value present : overwritten) {
    Overwrite& overwrite = growth.overwrites.emplace_back(
        Overwrite{.output = static_cast<int>(std::ranges::find(outputs, present) - outputs.begin()),
                  .shape = present.shape()});
    Value buffer = present.input(0);
    if (const std::optional<RaggedAppend> append = RaggedAppend::of(present)) {
      const bool grows = append->past.shape() != present.shape();
      buffer = grows ? buffer_for(append->past, present, 2) : append->past;
      overwrite.starts = index_in(growth.starts, append->starts);
      overwrite.tokens = append->tokens.dim(2);
    } else {
      const Value cells = reshape(buffer, {element_count(buffer.shape())});
      overwrite.cells =
          index_in(growth.saved, take(cells, 0, present.input(2), {.checked = false}));
      overwrite.positions = index_in(growth.saved, present.input(2));
    }
    overwrite.input = buffer.as<Input>()->index;
    overwrite.room = buffer.shape();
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
    } else if (const std::optional<RaggedAppend> append = RaggedAppend::of(old)) {
      buffer = with_tokens_at(buffer, current.input(1), append->starts,
                              {.in_place = true, .appends = true});
    } else if (old.as<Scatter>() != nullptr) {
      buffer =
          graph.add(Scatter{.in_place = true}, current.node().inputs, old.dtype(), old.shape());
    }
    return view(buffer, {old.shape(), Layout::dense(buffer.shape()).strides, 0});
  });
  for (const Overwrite& overwrite : growth.overwrites) {
    growth.outputs[overwrite.output] = viewed(growth.outputs[overwrite.output]);
  }
  return growth;
}

}  // namespace roost
