#include "onnx/ops/loops.h"

#include <utility>

#include "graph/derived_dims.h"
#include "graph/loops.h"
#include "onnx/cut.h"
#include "onnx/decisions.h"
#include "onnx/ops/common.h"
#include "onnx/scope.h"

namespace roost::onnx {
namespace {

// A Loop's counters are stored, and a limit beyond this is most likely there to never be reached.
constexpr std::int64_t kMostTrips = 1 << 24;

// A body that is lowered once must give the same shapes in every trip, decide nothing from what
// changes, draw no random numbers, and hold no loop. The host runs any other, and it is the host
// that reports a model's faults.
template <class Lower>
Items or_on_host(const OpContext& op, const Lower& lower) {
  Trace& trace = op.scope().trace();
  const std::optional<Value> seed = std::exchange(trace.seed, std::nullopt);
  try {
    Items items = lower();
    Values results;
    for (const Item& item : items) results.push_back(item.tensor.value());
    const LoopMembers unnested(results);
    trace.seed = seed;
    return items;
  } catch (const Error&) {
    throw Cut();
  }
}

Values tensors_of(std::span<const Item> items) {
  Values tensors;
  for (const Item& item : items) {
    if (!item.tensor || item.on_host) throw Cut();
    tensors.push_back(*item.tensor);
  }
  return tensors;
}

Items inputs_from(const OpContext& op, int first) {
  Items items;
  for (int index = first; index < op.input_count(); ++index) items.push_back(op.item(index));
  return items;
}

// The carried values and then the scanned ones, with the element types of these items.
Items typed_as(const LoopValues& values, std::span<const Item> likes) {
  Items items;
  for (const Values* part : {&values.carried, &values.scanned}) {
    for (const Value value : *part) {
      const ElementType* type = items.size() < likes.size() ? likes[items.size()].type : nullptr;
      items.emplace_back(value, type != nullptr ? *type : element_type(value.dtype()));
    }
  }
  return items;
}

LoopValues divided(std::span<const Item> items, std::size_t carried) {
  if (items.size() < carried) throw Cut();
  return {tensors_of(items.first(carried)), tensors_of(items.subspan(carried))};
}

Items scan_in_plan(OpContext& op) {
  const Items inputs = inputs_from(op, 0);
  const std::int64_t count = op.count("num_scan_inputs");
  if (op.opset() < 9 || count > std::ssize(inputs)) throw Cut();
  const auto entry = [&](std::string_view name, std::size_t index, std::size_t size) {
    const Ints list = op.attribute(name, Ints(size));
    if (list.size() != size) throw Cut();
    return list[index];
  };

  LoopValues first = divided(inputs, inputs.size() - count);
  for (std::size_t i = 0; Value & rows : first.scanned) {
    rows = move_axis(rows, checked_axis(entry("scan_input_axes", i, count), rows.rank()), 0);
    if (entry("scan_input_directions", i++, count) != 0) rows = flip(rows, 0);
  }
  Items given;
  LoopValues last = loop(first.scanned[0].dim(0), first, [&](const LoopValues& trip) {
    given = op.lower_subgraph("body", typed_as(trip, inputs));
    return divided(given, first.carried.size());
  });
  for (std::size_t i = 0; Value & rows : last.scanned) {
    if (entry("scan_output_directions", i, last.scanned.size()) != 0) rows = flip(rows, 0);
    const std::int64_t axis = entry("scan_output_axes", i++, last.scanned.size());
    rows = move_axis(rows, 0, checked_axis(axis, rows.rank()));
  }
  return typed_as(last, given);
}

void require_true(const Item& condition) {
  const std::optional<Scalar> known = known_scalar(tensors_of({&condition, 1})[0]);
  if (!known || known->integer == 0) throw Cut();
}

// As in onnxruntime, a body that declares any axis for its counter or its condition gets one.
Value as_declared(Value number, const PortDef& port) {
  return port.shape && !port.shape->empty() ? unsqueeze(number, 0) : number;
}

Items loop_in_plan(OpContext& op, const Dim& trips) {
  const Items inputs = inputs_from(op, 2);
  const GraphDef& body = op.subgraph("body", inputs.size() + 2);
  const Value yes = scalar(op.graph(), DType::boolean, Scalar::of_integer(1));
  Items given;
  const LoopValues first{tensors_of(inputs), {iota(op.graph(), trips)}};
  const LoopValues last = loop(trips, first, [&](const LoopValues& trip) {
    Items arguments = typed_as({trip.carried}, inputs);
    arguments.insert(arguments.begin(), {as_declared(trip.scanned[0], body.inputs[0]),
                                         as_declared(yes, body.inputs[1])});
    given = op.lower_subgraph("body", arguments);
    if (given.empty()) throw Cut();
    require_true(given.front());
    given.erase(given.begin());
    return divided(given, inputs.size());
  });
  return typed_as(last, given);
}

// The count, if the host can tell it before the plan runs.
Dim counted_trips(const OpContext& op) {
  if (!op.has_input(0) || !holds_one_number(op.input(0))) throw Cut();
  if (op.has_input(1)) require_true(op.item(1));
  const Value most = reshape(parameter(op, 0), {1});
  const std::optional<Dims> known = known_dims(most);
  const Dim trips = known ? known->front() : derived_dims(most).front();
  if (op.guards().less(kMostTrips, trips)) throw Cut();
  return op.guards().max(trips, 0);
}

}  // namespace

Items scan_op(OpContext& op) {
  return or_on_host(op, [&] { return scan_in_plan(op); });
}

Items loop_op(OpContext& op) {
  return or_on_host(op, [&] { return loop_in_plan(op, counted_trips(op)); });
}

}  // namespace roost::onnx
