#include "graph/loops.h"

#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {
namespace {

Dims row_shape(Value rows) { return {rows.shape().begin() + 1, rows.shape().end()}; }

Dims stacked_shape(const Dim& trips, Value row) {
  Dims shape = row.shape();
  shape.insert(shape.begin(), trips);
  return shape;
}

// Dims that a guard makes equal may be spelled differently, and all trips need one spelling.
Value shaped_like(Value next, Value first) {
  bool same = next.dtype() == first.dtype() && next.rank() == first.rank();
  for (int axis = 0; same && axis < next.rank(); ++axis) {
    same = next.guards().equal(next.dim(axis), first.dim(axis));
  }
  if (!same) {
    fail("a trip takes {} {}, but gives {} {} to the next", name_of(first.dtype()),
         shape_text(first), name_of(next.dtype()), shape_text(next));
  }
  return broadcast_to(next, first.shape());
}

// No trip or one, which need no loop. With none, zeros show the body what shapes it would give.
LoopValues in_line(const Dim& trips, const LoopValues& inputs,
                   const std::function<LoopValues(const LoopValues&)>& body) {
  LoopValues trip{inputs.carried};
  for (const Value rows : inputs.scanned) {
    trip.scanned.push_back(trips == 0 ? broadcast_to(scalar_like(rows, 0), row_shape(rows))
                                      : reshape(rows, row_shape(rows)));
  }
  LoopValues results = body(trip);
  if (trips == 0) results.carried = inputs.carried;
  for (Value& row : results.scanned) {
    row = broadcast_to(trips == 0 ? scalar_like(row, 0) : row, stacked_shape(trips, row));
  }
  return results;
}

}  // namespace

LoopValues loop(const Dim& trips, const LoopValues& inputs,
                const std::function<LoopValues(const LoopValues&)>& body) {
  Graph& graph = (inputs.carried.empty() ? inputs.scanned : inputs.carried).at(0).graph();
  for (const Value rows : inputs.scanned) {
    if (!graph.guards().equal(rows.dim(0), trips)) {
      fail("it scans lengths of both {} and {}", trips.hint(), rows.dim(0).hint());
    }
  }
  if (!graph.guards().less(0, trips)) return in_line(0, inputs, body);
  if (trips == 1) return in_line(1, inputs, body);

  const int number = graph.add_loop();
  LoopValues trip;
  for (const Value first : inputs.carried) {
    const Carried op{number, static_cast<int>(trip.carried.size())};
    trip.carried.push_back(graph.add(op, {first}, first.dtype(), first.shape()));
  }
  for (const Value rows : inputs.scanned) {
    const Scanned op{number, 0, element_count(row_shape(rows))};
    trip.scanned.push_back(graph.add(op, {rows}, rows.dtype(), row_shape(rows)));
  }
  const LoopValues given = body(trip);

  Values sources;
  for (const Value first : inputs.carried) {
    sources.push_back(shaped_like(given.carried.at(sources.size()), first));
  }
  sources.insert(sources.end(), given.scanned.begin(), given.scanned.end());
  LoopValues results;
  for (int index = 0; index < std::ssize(sources); ++index) {
    const Value source = sources[index];
    const bool stacks = index >= std::ssize(inputs.carried);
    (stacks ? results.scanned : results.carried)
        .push_back(graph.add(Loop{number, trips, index, stacks}, sources, source.dtype(),
                             stacks ? stacked_shape(trips, source) : source.shape()));
  }
  return results;
}

LoopMembers::LoopMembers(const Values& outputs) {
  for (const Value value : reachable(outputs)) {
    std::optional<int> own;
    if (const auto* scanned = value.as<Scanned>()) own = scanned->loop;
    if (const auto* carried = value.as<Carried>()) own = carried->loop;
    if (const auto* result = value.as<Loop>()) own = result->loop;
    for (const Value input : value.node().inputs) {
      const std::optional<int> inherited = loop_of(input);
      if (inherited && (own ? own != inherited : value.as<Recurrence>() != nullptr)) {
        fail("a loop lies in another");
      }
      if (inherited) own = inherited;
    }
    if (own && value.as<Loop>() == nullptr) loops_.emplace(value.id(), *own);
  }
  for (const Value output : outputs) {
    if (loop_of(output)) fail("a value that changes in a loop is needed outside it");
  }
}

std::optional<int> LoopMembers::loop_of(Value value) const {
  const auto found = loops_.find(value.id());
  return found == loops_.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace roost
