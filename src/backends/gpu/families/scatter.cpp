#include "backends/gpu/families/scatter.h"

#include "backends/gpu/families/family.h"
#include "backends/gpu/families/long_rows.h"
#include "backends/gpu/families/operands.h"
#include "graph/reductions.h"

namespace roost::gpu {
namespace {

// A thread for each update, with atomics for a reduction.
Kernel scatter_kernel(const Step& step, const CodegenContext& context) {
  const Expression& updates = step.inputs[0];
  const std::optional<Reduction> reduction = std::get<Scatter>(step.op).reduction;
  const auto writer = context.writer();
  writer->element(step.dtype);
  writer->varying_size("count", element_count(updates.shape));
  writer->varying_size("cells", element_count(step.shape));
  writer->pointer("base", {step.output}, step.dtype);
  writer->expression(updates, {"Updates", all_axes(updates)});
  writer->expression(step.inputs[1], {"Positions", all_axes(updates)});
  writer->flag("kReduces", reduction.has_value());
  writer->flag("kAdds", reduction == Reduction::sum);
  writer->flag("kIsInteger", is_integer(step.dtype));
  if (reduction) writer->reduction(*reduction, step.dtype);
  writer->include("scatter");
  return writer->finish("scatter", reduction ? "atomic scatter" : "scatter",
                        {ceil_div(element_count(updates.shape), kUsualThreads)});
}

Value at(Value list, Value positions) { return take(list, 0, positions, {.checked = false}); }

}  // namespace

const Family kScatter = {match_ops<false, Scatter>, one_variant<scatter_kernel>};

// Sorted by position, each run of updates is combined in rounds of doubling reach. Its last member
// then brings the total, and the others bring what changes nothing.
Value scatter_in_fixed_order(Value node) {
  const std::optional<Reduction> reduction = node.as<Scatter>()->reduction;
  const bool rounds =
      is_float(node.dtype()) && (reduction == Reduction::sum || reduction == Reduction::product);
  if (!has_work(node) || (reduction && !rounds) || appends_to_input(node.node().op)) return node;
  Graph& graph = node.graph();
  const Dim count = element_count(node.input(1).shape());
  const Value unsorted = reshape(node.input(2), {count});
  const Value sort = graph.add(Sort{}, {unsorted}, DType::int64, {count});
  const Value order = split_long_rows(sort).value_or(sort);
  const Value positions = copy(at(unsorted, order));
  const Value place = iota(graph, count);
  const auto shares_position = [&](Value other) {
    return less_equal(0, other) & less(other, dim_value(graph, count)) &
           equal(at(positions, other), positions);
  };
  Value updates = at(reshape(node.input(1), {count}), order);
  for (std::int64_t reach = 1; graph.guards().less(reach, count); reach *= 2) {
    // To replace, all members take the last one's value.
    const Value other = place + dim_value(graph, reduction ? -reach : reach);
    const Value theirs = at(updates, other);
    updates = select(shares_position(other),
                     reduction ? map(function_of(*reduction), theirs, updates) : theirs, updates);
  }
  if (reduction)
    updates = select(shares_position(place + 1), reduction == Reduction::sum ? -0.0 : 1.0, updates);
  return with_inputs(node, {node.input(0), updates, positions});
}

}  // namespace roost::gpu
