#include "graph/ragged_cache.h"

#include "graph/build.h"

namespace roost {
namespace {

Value per_entry(Value numbers) { return reshape(numbers, {numbers.dim(0), 1, 1, 1}); }

}  // namespace

Value rows_before(Value past, Value ends, const Dim& length) {
  if (length != past.dim(2)) past = take(past, 2, iota(past.graph(), length), {.checked = false});
  return select(less(coordinate(past.graph(), past.shape(), 2), per_entry(ends)), past, 0);
}

Value with_tokens_at(Value cache, Value tokens, Value starts, Scatter options) {
  Graph& graph = cache.graph();
  const Dims& shape = tokens.shape();
  const Dims strides = Layout::dense(cache.shape()).strides;
  Value positions = per_entry(starts) * dim_value(graph, strides[2]) + iota(graph, shape[3]);
  for (const int axis : {0, 1, 2}) {
    positions = positions + coordinate(graph, shape, axis) * dim_value(graph, strides[axis]);
  }
  return graph.add(options, {cache, tokens, positions}, cache.dtype(), cache.shape());
}

std::optional<RaggedAppend> RaggedAppend::of(Value present) {
  if (present.as<Scatter>() == nullptr || present.rank() != 4) return std::nullopt;
  const Value base = present.input(0);
  const Value tokens = present.input(1);
  if (!is_map(base, Function::select) || !is_map(viewed(base.input(0)), Function::less)) {
    return std::nullopt;
  }
  const Value kept = base.input(1);
  const Value past = viewed(kept.as<Gather>() != nullptr ? kept.input(0) : kept);
  const Value ends = viewed(base.input(0)).input(1);
  const auto has_other_axes = [&](Value x) {
    return x.rank() == 4 && x.dim(0) == present.dim(0) && x.dim(1) == present.dim(1) &&
           x.dim(3) == present.dim(3);
  };
  if (past.as<Input>() == nullptr || !has_other_axes(past) || !has_other_axes(tokens) ||
      ends.dtype() != DType::int64 || ends.rank() != 4 || ends.dim(0) != present.dim(0)) {
    return std::nullopt;
  }
  const RaggedAppend append{past, tokens, view(under_view(ends), layout_of(ends).axes(0, 1))};
  return append.present(present.dim(2)) == present ? std::optional(append) : std::nullopt;
}

bool reads_padded_cache(const AttentionOperands<Value>& attention) {
  return attention.pages != nullptr || updates_input(viewed(attention.key).node().op);
}

}  // namespace roost
