#include "passes/loop_layout.h"

#include <algorithm>
#include <set>

#include "graph/loops.h"
#include "passes/patterns.h"
#include "passes/rewrite.h"

namespace roost {
namespace {

constexpr std::int64_t kSlotAlignment = 16;

std::int64_t aligned_elements(DType dtype) {
  return kSlotAlignment / static_cast<std::int64_t>(size_of(dtype));
}

// The distance between rows of this shape, if each is to start aligned.
Dim pitch_of(const Dims& row, DType dtype) {
  const Dim count = element_count(row);
  const std::int64_t unit = aligned_elements(dtype);
  return count.always_multiple_of(unit) ? count : ceil_div(count, unit) * unit;
}

// Only its back end knows where a constant lies.
Value addressable(Value value) {
  return value.as<Constant>() != nullptr ? map(Function::copy, value) : value;
}

// `rows` is [trips, ...], with any strides. What moves is a window on the tensor under it.
Value scan_in_place(int loop, Value rows) {
  const Dim& trips = rows.dim(0);
  Layout row = layout_of(rows).axes(1, rows.rank());
  Dim step = element_count(row.shape).hint() == 0 ? 0 : layout_of(rows).strides[0];
  Value source = addressable(under_view(rows));
  if (!step.always_multiple_of(aligned_elements(rows.dtype()))) {
    row = Layout::dense(row.shape);
    step = pitch_of(row.shape, rows.dtype());
    source = map(Function::copy, take(reshape(rows, {trips, element_count(row.shape)}), 1,
                                      iota(rows.graph(), step), {.checked = false}));
  }
  const bool backward = rows.guards().less(step, 0);
  const Dim travel = (trips - 1) * (backward ? -step : step);
  const Scanned op{loop, backward ? travel : 0, step};
  row.offset = row.offset - op.offset;
  return view(
      rows.graph().add(op, {source}, rows.dtype(), {element_count(source.shape()) - travel}), row);
}

class Layouts {
 public:
  explicit Layouts(const Values& outputs) : members_(outputs) {
    for (const Value value : reachable(outputs)) {
      const auto* loop = value.as<Loop>();
      if (loop != nullptr && loop->stacks) stacked_.emplace(loop->loop, loop->source);
    }
  }

  Value operator()(Value old, Value node) const {
    if (const auto* scanned = node.as<Scanned>())
      return scan_in_place(scanned->loop, node.input(0));
    if (node.as<Loop>() != nullptr) return result(old, node);
    if (node.as<Carried>() == nullptr) return node;
    return node.graph().add(node.node().op, {addressable(without_reshape(node.input(0)))},
                            node.dtype(), node.shape());
  }

 private:
  // A value that a step of the loop writes, and that has the elements of this input of a Loop.
  Value written(Value old, Value node, int input) const {
    const Loop& op = *node.as<Loop>();
    Value source = node.input(input);
    if (!members_.loop_of(old.input(input))) {
      Dims shape = source.shape();
      shape.insert(shape.begin(), op.trips);
      source = scan_in_place(op.loop, broadcast_to(source, shape));
    }
    source = without_reshape(source);
    return source.node().inputs.empty() || is_loop_op(source.node().op)
               ? map(Function::copy, source)
               : source;
  }

  Value result(Value old, Value node) const {
    const Loop& op = *node.as<Loop>();
    Values sources;
    for (int input = 0; input < std::ssize(node.node().inputs); ++input) {
      sources.push_back(written(old, node, input));
    }
    const Value source = sources[op.source];
    Loop whole{op.loop, op.trips,
               static_cast<int>(std::ranges::find(sources, source) - sources.begin())};
    for (int input = 0; input < std::ssize(sources); ++input) {
      whole.stacks |= sources[input] == source && stacked_.contains({op.loop, input});
    }
    Graph& graph = node.graph();
    if (!whole.stacks) {
      return reshape(graph.add(whole, sources, node.dtype(), source.shape()), node.shape());
    }
    const Dim pitch = pitch_of(source.shape(), source.dtype());
    Layout layout = Layout::dense(node.shape());
    if (op.stacks) {
      layout.strides[0] = pitch;
    } else {
      layout.offset = (op.trips - 1) * pitch;
    }
    return view(graph.add(whole, sources, node.dtype(), {op.trips, pitch}), layout);
  }

  LoopMembers members_;
  /// Each loop, with each source that it stacks.
  std::set<std::pair<int, int>> stacked_;
};

}  // namespace

Values lay_out_loops(const Values& outputs) {
  const auto is_loop = [](Value value) { return is_loop_op(value.node().op); };
  if (std::ranges::none_of(reachable(outputs), is_loop)) return outputs;
  return rebuild(outputs, Layouts(outputs));
}

}  // namespace roost
