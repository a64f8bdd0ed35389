#include "backends/gpu/families/long_rows.h"

#include <limits>

#include "backends/gpu/codegen/lanes.h"
#include "graph/build.h"
#include "graph/reductions.h"

namespace roost::gpu {
namespace {

constexpr Gather kClamped = {.checked = false};

// [rows, n] -> [rows, pieces, length], with `fill` after the last element.
Value in_pieces(Value x, std::int64_t length, Value fill) {
  const Dim pieces = ceil_div(x.dim(1), length);
  return reshape(pad(x, {0, 0}, {0, pieces * length - x.dim(1)}, fill), {x.dim(0), pieces, length});
}

// The way back, for rows of `count` elements.
Value joined(Value pieces, const Dim& count) {
  return slice(reshape(pieces, {pieces.dim(0), pieces.dim(1) * pieces.dim(2)}), 1, 0, count);
}

// Enough rows fill the GPU by themselves.
bool is_long_scan(Value x) {
  constexpr std::int64_t kLongestRow = 16384;
  constexpr std::int64_t kEnoughRows = 128;
  return x.guards().less(kLongestRow, x.dim(1)) && x.guards().less(x.dim(0), kEnoughRows);
}

// Each piece is scanned alone, and takes in the total of those before it.
Value scan_rows(Value x, Reduction reduction) {
  constexpr std::int64_t kPiece = 2048;
  if (!is_long_scan(x)) return scan(x, reduction, 1);
  const DType dtype = is_narrow_float(x.dtype()) ? DType::float32 : x.dtype();
  const Value pieces = cast(in_pieces(x, kPiece, scalar_like(x, 0)), dtype);
  const Value totals = scan_rows(reduce(pieces, reduction, {2}), reduction);
  const Value piece = reshape(iota(x.graph(), pieces.dim(1), DType::int32), {pieces.dim(1), 1});
  const Value carries = take(totals, 1, piece - 1, kClamped);
  const Value alone = scan(pieces, reduction, 2);
  const Value whole = select(equal(piece, 0), alone, map(function_of(reduction), carries, alone));
  return joined(cast(whole, x.dtype()), x.dim(1));
}

Value highest_key(Graph& graph, DType dtype) {
  return scalar(
      graph, dtype,
      Scalar::of_integer(dtype == DType::int64 ? std::numeric_limits<std::int64_t>::max()
                                               : std::numeric_limits<std::int32_t>::max()));
}

// Signed integers that are ordered as the values are. Zeros tie, and so do NaNs, at the top.
Value keys_of(Value x) {
  const DType dtype = size_of(x.dtype()) == 8 ? DType::int64 : DType::int32;
  const Value highest = highest_key(x.graph(), dtype);
  if (is_float(x.dtype())) {
    const Value bits = bitcast(is_narrow_float(x.dtype()) ? cast(x, DType::float32) : x, dtype);
    return select(map(Function::is_nan, x), highest, select(less(bits, 0), ~highest - bits, bits));
  }
  if (is_signed_integer(x.dtype()) || size_of(x.dtype()) < 4) return cast(x, dtype);
  return map(Function::bit_xor, bitcast(x, dtype), ~highest);
}

// Where each key of the sorted runs [rows, count, length] belongs once its row's runs are merged:
// after so many keys of each run, which a binary search finds. Ties go to the earlier run.
Value merged_places(Value runs) {
  Graph& graph = runs.graph();
  const Dim& count = runs.dim(1);
  const std::int64_t length = runs.dim(2).hint();
  const Dims shape = {runs.dim(0), count, length, count};
  const Value others =
      view(runs, {{shape[0], count, length, count, length}, {count * length, 0, 0, length, 1}, 0});
  const Value own_run = coordinate(graph, shape, 1, DType::int32);
  const Value other_run = coordinate(graph, shape, 3, DType::int32);
  const Value key = unsqueeze(runs, 3);
  const Value bound = select(less(other_run, own_run), key, key - 1);

  Value last = scalar(graph, DType::int32, Scalar::of_integer(-1));
  // A compiler takes minutes over a long chain of probes, so each kernel gets a few.
  constexpr int kProbesInKernel = 6;
  int probes = 0;
  const auto try_step = [&](std::int64_t step) {
    if (probes > 0 && probes % kProbesInKernel == 0) last = map(Function::copy, last);
    ++probes;
    const Value stride = scalar_like(last, static_cast<double>(step));
    last = last + select(less_equal(gather(others, {last + stride}, kClamped), bound), stride, 0);
  };
  for (std::int64_t step = length / 2; step > 0; step /= 2) try_step(step);
  try_step(1);
  const Value bound_wrapped = less(key, bound);
  const Value before = select(equal(own_run, other_run), coordinate(graph, shape, 2, DType::int32),
                              select(bound_wrapped, 0, last + 1));
  return reduce(cast(before, DType::int64), Reduction::sum, {3});
}

// A merge sort of [rows, n], up to 16 runs at a time. Padding ties with the highest key at worst,
// so it stays at the end.
Value sort_rows(Value keys) {
  constexpr std::int64_t kMostRuns = 16;
  Graph& graph = keys.graph();
  if (graph.guards().less_equal(keys.dim(1), kLongestSortedRow)) return sort_positions(keys, 1);
  std::int64_t length = kLongestSortedRow;
  while (graph.guards().less(length * kMostRuns, keys.dim(1))) length *= kMostRuns;

  const Value runs = in_pieces(keys, length, highest_key(graph, keys.dtype()));
  const Dims& shape = runs.shape();
  const Value within = reshape(sort_rows(reshape(runs, {shape[0] * shape[1], length})), shape);
  const Value sorted = gather(
      broadcast_to(unsqueeze(runs, 2), {shape[0], shape[1], length, length}), {within}, kClamped);
  const Value positions = coordinate(graph, shape, 1) * dim_value(graph, length) + within;
  const Value places =
      coordinate(graph, shape, 0) * dim_value(graph, shape[1] * length) + merged_places(sorted);
  const Value blank = broadcast_to(dim_value(graph, 0), shape);
  return joined(graph.add(Scatter{}, {blank, positions, places}, DType::int64, shape), keys.dim(1));
}

}  // namespace

std::optional<Value> split_long_rows(Value node) {
  const auto* scan = node.as<Scan>();
  const auto* sort = node.as<Sort>();
  if ((scan == nullptr && sort == nullptr) || element_count(node.shape()).hint() == 0) {
    return std::nullopt;
  }
  const Dim rows = element_count(std::span(node.shape()).first(node.rank() - 1));
  const Value x = reshape(node.input(0), {rows, node.dim(-1)});
  if (scan != nullptr) {
    if (!is_long_scan(x)) return std::nullopt;
    return reshape(scan_rows(x, scan->reduction), node.shape());
  }
  if (node.guards().less_equal(x.dim(1), kLongestSortedRow)) return std::nullopt;
  return reshape(sort_rows(sort->descending ? ~keys_of(x) : keys_of(x)), node.shape());
}

}  // namespace roost::gpu
