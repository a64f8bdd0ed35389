// Each op has two halves. The first finds positions and counts them. The host reads only the
// count, which is a symbol to the second.
#include "onnx/ops/selection.h"

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

constexpr Gather kInRange{.checked = false};

Value flat(Value x) { return reshape(x, {element_count(x.shape())}); }

Values measured(const Selection& selection) { return {selection.count, selection.positions}; }

// The positions that the first half found, or those that follow them.
Value found(const OpContext& op, int skipped = 0) {
  return slice(op.input(1), 0, skipped, fixed_dim(op.input(0)));
}

Values measure_non_zero(OpContext& op) {
  return measured(true_positions(cast(op.input(0), DType::boolean)));
}

Value non_zero(OpContext& op) {
  const Value positions = found(op);
  const Dims shape = op.input(2).shape();
  if (shape.empty()) return filled(op.graph(), {0, positions.dim(0)}, DType::int64, 0);
  return stack(unravel(positions, shape), 0);
}

Values measure_compress(OpContext& op) {
  return measured(true_positions(cast(op.input(1, 1), DType::boolean)));
}

Value compress(OpContext& op) {
  const Value x = op.input(2);
  if (!op.has_attribute("axis")) return take(flat(x), 0, found(op));
  return take(x, op.axis(0, x.rank()), found(op));
}

// A row for each of the things that Unique compares.
Value compared_rows(const OpContext& op, Value x) {
  if (!op.has_attribute("axis")) return unsqueeze(flat(x), 1);
  const Value rows = move_axis(x, op.axis(0, x.rank()), 0);
  return merge_axes(rows, 1, rows.rank());
}

// For each element of a matrix, how many distinct smaller ones its row has. NaNs count as one.
Value ranks_in_rows(Value keys) {
  Graph& graph = keys.graph();
  const Value rows = coordinate(graph, keys.shape(), 0);
  const Value order = sort_positions(keys, 1);
  const Value sorted = index(keys, {rows, order}, kInRange);
  const Value previous = take(sorted, 1, maximum(iota(graph, keys.dim(1)) - 1, 0.0), kInRange);
  const Value rises = ~equal(sorted, previous) & equal(previous, previous);
  const Value ranks = scan(cast(rises, DType::int64), Reduction::sum, 1);
  return scatter(ranks, {rows, order}, ranks);
}

// The positions that put the rows in a dictionary's order. Each round joins the ranks of two
// neighbouring columns into one key, so a thousand columns take ten rounds.
Value dictionary_order(Value rows) {
  Graph& graph = rows.graph();
  if (rows.guards().equal(rows.dim(1), 0)) return iota(graph, rows.dim(0));
  // Clamping repeats the last column up to a power of two, so the rounds have plain sizes.
  std::int64_t count = 1;
  while (rows.guards().less(count, rows.dim(1))) count *= 2;
  Value columns = take(move_axis(rows, 0, 1), 0, iota(graph, count), kInRange);
  while ((count /= 2) > 0) {
    const Value ranks = ranks_in_rows(columns);
    columns =
        slice(ranks, 0, 0, count, 2) * dim_value(graph, rows.dim(0)) + slice(ranks, 0, 1, count, 2);
  }
  return sort_positions(pick(columns, 0, 0), 0);
}

// After the count and the positions at which runs of equal rows start come the order that sorts
// the rows, and the number of each sorted row's run.
Values measure_unique(OpContext& op) {
  const Value rows = compared_rows(op, op.input(0));
  const Value places = iota(op.graph(), rows.dim(0));
  if (op.guards().equal(rows.dim(0), 0)) {
    return {dim_value(op.graph(), 0), dim_values(op.graph(), {0}), places, places};
  }
  const Value order = dictionary_order(rows);
  const Value sorted = take(rows, 0, order, kInRange);
  const Value previous = take(sorted, 0, places - 1, kInRange);
  const Value starts = reduce(~equal(sorted, previous), Reduction::max, {1}) | equal(places, 0);
  const Selection selection = true_positions(starts);
  const Value runs = scan(cast(starts, DType::int64), Reduction::sum, 0) - 1;
  return {selection.count, selection.positions, order, runs};
}

Values distinct(const OpContext& op, bool is_sorted) {
  const Value order = op.input(2);
  const Value runs = op.input(3);
  const Value x = op.input(4);
  Value firsts = take(order, 0, found(op), kInRange);
  Value counts = found(op, 1) - found(op);
  Value inverse = scatter(runs, {order}, runs);
  if (!is_sorted && op.guards().less(0, firsts.dim(0))) {
    const Value by_arrival = sort_positions(firsts, 0);
    firsts = take(firsts, 0, by_arrival, kInRange);
    counts = take(counts, 0, by_arrival, kInRange);
    inverse = take(sort_positions(by_arrival, 0), 0, inverse, kInRange);
  }
  const Value elements = op.has_attribute("axis") ? take(x, op.axis(0, x.rank()), firsts, kInRange)
                                                  : take(flat(x), 0, firsts, kInRange);
  return {elements, firsts, inverse, counts};
}

Values unique(OpContext& op) { return distinct(op, op.flag("sorted", true)); }

Values microsoft_unique(OpContext& op) {
  const Values results = distinct(op, false);
  return {results[0], results[2], results[3]};
}

constexpr std::string_view kNote = "The host reads the count.";

Measurement unique_measurement() {
  static const OpSchema first_half{"Unique", 1, measure_unique};
  return {&first_half, 4};
}

}  // namespace

OpSchema microsoft_unique_op() {
  return {"Unique", 1, microsoft_unique, kNote, unique_measurement()};
}

Selection true_positions(Value mask) {
  Graph& graph = mask.graph();
  mask = flat(mask);
  const Dim size = mask.dim(0);
  if (mask.guards().equal(size, 0)) return {dim_value(graph, 0), dim_values(graph, {0})};
  const Value totals = scan(cast(mask, DType::int64), Reduction::sum, 0);
  // Every false element goes to one spare cell at the end.
  const Value cells = select(mask, totals - 1, dim_value(graph, size + 1));
  const Value ends = broadcast_to(dim_value(graph, size), {size + 2});
  return {pick(totals, 0, size - 1), scatter(ends, {cells}, iota(graph, size))};
}

Values unravel(Value positions, const Dims& shape) {
  Values coordinates(shape.size(), positions);
  for (std::size_t axis = shape.size(); axis-- > 1;) {
    const Value size = dim_value(positions.graph(), shape[axis]);
    coordinates[axis - 1] = coordinates[axis] / size;
    coordinates[axis] = rem(coordinates[axis], size);
  }
  return coordinates;
}

OpFamily selection_ops() {
  static const OpSchema compress_half{"Compress", 9, measure_compress};
  static const OpSchema non_zero_half{"NonZero", 9, measure_non_zero};
  return {"Sizes that depend on data",
          {
              {"Compress", 9, compress, kNote, {&compress_half, 2}},
              {"NonMaxSuppression", 10, nullptr,
               "The host reads a flag after every 8 boxes of a class, and the count."},
              {"NonZero", 9, non_zero, kNote, {&non_zero_half, 2}},
              {"Unique", 11, unique, kNote, unique_measurement()},
          }};
}

}  // namespace roost::onnx
