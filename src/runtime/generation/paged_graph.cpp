#include "runtime/generation/paged_graph.h"

#include <algorithm>
#include <unordered_map>

#include "graph/build.h"
#include "onnx/cut.h"
#include "passes/independent_rows.h"
#include "passes/rewrite.h"
#include "runtime/generation/page_pool.h"
#include "tensor/fail.h"

namespace roost::generation {
namespace {

constexpr Gather kClamped = {.checked = false};

Value stored(Value x) { return map(Function::copy, x); }

Value written(Value pool, Value updates, Value positions, bool appends = false) {
  return pool.graph().add(Scatter{.in_place = true, .appends = appends},
                          {pool, updates, broadcast_to(positions, updates.shape())}, pool.dtype(),
                          pool.shape());
}

// x [B, S, N] -> [B, N]. The slice moves up through maps to the GEMM before them, which is the
// head.
Value last_token(Value x) {
  const Dim& batch = x.dim(0);
  const Dim& tokens = x.dim(1);
  const auto of_last = [&](Value rows) {
    return squeeze(slice(reshape(rows, {batch, tokens, rows.dim(-1)}), 1, tokens - 1, 1), 1);
  };
  const Value source = without_reshape(x);
  if (tokens == 1 || source.rank() == 0 || source.dim(-1) != x.dim(2)) return of_last(x);
  Values inputs = source.node().inputs;
  if (source.as<Map>() != nullptr) {
    for (Value& input : inputs) input = last_token(reshape(input, x.shape()));
  } else if (source.as<MatMul>() != nullptr && source.rank() == 2) {
    for (Value& input : inputs) {
      if (input.dim(0) == source.dim(0)) input = of_last(input);
    }
  } else {
    return of_last(x);
  }
  x.graph().resume_origin(source.node().origin);
  return x.graph().add(source.node().op, std::move(inputs), x.dtype(), {batch, x.dim(2)});
}

class PagedStep {
 public:
  PagedStep(const onnx::Model& model, const Ports& ports, const Values& inputs)
      : model_(model),
        ports_(ports),
        inputs_(inputs),
        graph_(inputs[kIds].graph()),
        batch_(inputs[kIds].dim(0)),
        tokens_(inputs[kIds].dim(1)),
        keys_(inputs[kTables].dim(1) * kPageTokens),
        positions_(field(kLength) - number(keys_) + iota(graph_, keys_, DType::int32)),
        // A row that pads the batch has one key, which is its discarded token's.
        pages_(stored(select(equal(field(kNewTokens), 0) & equal(positions_, 0), kDiscarded,
                             row_of(positions_)))),
        new_rows_(stored(select(
            less_equal(number(tokens_) - field(kNewTokens), iota(graph_, tokens_, DType::int32)),
            row_of(of_new_tokens(positions_)), kDiscarded))) {}

  Values trace() {
    std::vector<int> wanted = {ports_.logits};
    for (const Past& past : ports_.pasts) {
      if (past.is_state()) wanted.push_back(past.present.value());
    }
    Values outputs = lower(wanted);
    if (outputs[0].rank() != 3) {
      fail("its logits are {}, and not [batch, tokens, vocabulary]", shape_text(outputs[0]));
    }
    outputs = rebuild(outputs, [&](Value old, Value current) { return paged(old, current); });
    outputs[0] = last_token(outputs[0]);
    auto present = outputs.begin() + 1;
    for (std::size_t i = 0; i < ports_.pasts.size(); ++i) {
      if (!ports_.pasts[i].is_state()) continue;
      *present = with_state(inputs_[kPools + i], *present);
      ++present;
    }
    return outputs;
  }

 private:
  Value number(const Dim& dim) const { return cast(dim_value(graph_, dim), DType::int32); }
  /// [B, 1]
  Value field(RowField index) const {
    return broadcast_to(slice(inputs_[kRows], 1, index, 1), {batch_, 1});
  }
  Value of_new_tokens(Value of_keys) const { return slice(of_keys, 1, keys_ - tokens_, tokens_); }

  // Where each stream has these positions in the pools.
  Value row_of(Value positions) const {
    const Value tables = inputs_[kTables];
    const Value page =
        gather(broadcast_to(unsqueeze(tables, 1), {batch_, positions.dim(1), tables.dim(1)}),
               {positions / kPageTokens}, kClamped);
    return select(less(positions, 0), kZeros, page * kPageTokens + (positions & (kPageTokens - 1)));
  }

  // A copy, since nothing may read the pool once it is written to.
  Value state_in(Value pool) const {
    const Value starts = less_equal(field(kLength), maximum(field(kNewTokens), 1));
    const Value slot = select(starts, kZeros, field(kSlot));
    return stored(take(pool, 0, squeeze(slot, 1), kClamped));
  }

  Value with_state(Value pool, Value state) const {
    const Dim size = element_count(std::span(pool.shape()).subspan(1));
    return written(pool, reshape(cast(state, pool.dtype()), {batch_, size}),
                   cast(field(kSlot), DType::int64) * dim_value(graph_, size) + iota(graph_, size));
  }

  // It stands for the keys or the values of the past until they are paged, and is never fed.
  Value placeholder(std::size_t index) {
    const Value pool = inputs_[kPools + index];
    const Value past = graph_.add(Input{static_cast<int>(inputs_.size() + index)}, {}, pool.dtype(),
                                  {batch_, pool.dim(0), keys_ - tokens_, pool.dim(2)});
    placeholders_.emplace(past.id(), index);
    return past;
  }

  Values lower(std::span<const int> wanted) try {
    std::vector<std::optional<Value>> feed(model_.inputs().size());
    const auto give = [&](int input, Value x) {
      feed[input] = cast(x, model_.inputs()[input].dtype);
    };
    give(ports_.ids, with_last_sampled(inputs_[kIds], inputs_[kLatest], squeeze(field(kSlot), 1)));
    give(ports_.mask, less_equal(0, positions_));
    if (const std::optional<int> input = ports_.positions) {
      const Value positions = maximum(of_new_tokens(positions_), 0);
      // Of a model that also reads images: in a text, time, height and width are the same.
      const auto& declared = model_.inputs()[*input].shape;
      const bool has_axes = declared && declared->size() == 3;
      give(*input, has_axes ? broadcast_to(positions, {3, batch_, tokens_}) : positions);
    }
    if (const std::optional<int> input = ports_.uses_past) give(*input, dim_values(graph_, {1}));
    for (std::size_t i = 0; i < ports_.pasts.size(); ++i) {
      const Past& past = ports_.pasts[i];
      feed[past.input] = past.is_state() ? state_in(inputs_[kPools + i]) : placeholder(i);
    }
    return model_.lower(graph_, feed, wanted, true);
  } catch (const onnx::Cut&) {
    fail("it decides a size or a branch from its data, so streams cannot share a step");
  }

  Value paged(Value old, Value current) {
    const Values& parts = current.node().inputs;
    for (const Value part : parts) {
      const auto found = placeholders_.find(part.id());
      if (found == placeholders_.end()) continue;
      const auto* concat = old.as<Concat>();
      if (concat == nullptr || concat->axis != 2 || parts.size() != 2 || part != parts[0] ||
          !graph_.guards().equal(old.dim(2), keys_)) {
        fail("node \"{}\" does more with \"{}\" than append the new tokens to it",
             graph_.origin_name(old.node().origin),
             model_.inputs()[ports_.pasts[found->second].input].name);
      }
      if (!pool_rows_) check_positions(parts[1]);
      return rows_of_pool(with_tokens(inputs_[kPools + found->second], parts[1]), pages_);
    }
    return current;
  }

  // Padding makes the past longer than the stream, so a position must not come from its length.
  void check_positions(Value first_keys) const {
    const Values sources = reachable({first_keys});
    const int width = inputs_[kTables].dim(1).as_symbol().value_or(-1);
    if (std::ranges::find(sources, positions_) == sources.end() &&
        std::ranges::any_of(sources, [&](Value source) { return varies_with(source, width); })) {
      fail("it takes its positions from the length of its past: export it with position_ids");
    }
  }

  Value with_tokens(Value pool, Value tokens) {
    if (!pool_rows_) pool_rows_ = pool.dim(1);
    graph_.guards().equal(pool.dim(1), *pool_rows_);
    const Value head = reshape(iota(graph_, pool.dim(0)), {pool.dim(0), 1, 1});
    const Value row = cast(reshape(new_rows_, {batch_, 1, tokens_, 1}), DType::int64);
    const Value start =
        (head * dim_value(graph_, pool.dim(1)) + row) * dim_value(graph_, pool.dim(2));
    // In a longer chunk, discarded tokens may stand over keys that are in the cache.
    return written(pool, tokens, start + iota(graph_, pool.dim(2)), tokens_ == 1);
  }

  const onnx::Model& model_;
  const Ports& ports_;
  const Values& inputs_;
  Graph& graph_;
  Dim batch_;
  Dim tokens_;
  Dim keys_;
  /// [B, T]: of each key in its stream, where padding is negative, and its row in the pools.
  Value positions_;
  Value pages_;
  /// [B, S]: where the new keys go.
  Value new_rows_;
  std::optional<Dim> pool_rows_;
  /// By their ids, the positions among the pasts.
  std::unordered_map<int, std::size_t> placeholders_;
};

// Up to which the guards hold, as it doubles.
std::int64_t widest_table(Value tables, std::int64_t most) {
  const std::optional<int> symbol = tables.dim(1).as_symbol();
  Shape symbols = tables.guards().symbol_hints();
  for (std::int64_t width = tables.dim(1).hint(); width < most; width *= 2) {
    if (symbol) symbols[*symbol] = std::min(2 * width, most);
    if (!symbol || !tables.guards().hold(symbols)) return width;
  }
  return most;
}

}  // namespace

Value with_last_sampled(Value ids, Value latest, Value slots) {
  return select(equal(ids, kLastSampled), unsqueeze(take(latest, 0, slots, kClamped), 1), ids);
}

Tracer paged_tracer(const onnx::Model& model, const Ports& ports,
                    std::atomic<std::int64_t>& most_pages) {
  return [model, ports, &most_pages](Graph& /*graph*/, const Values& inputs) {
    Values outputs = PagedStep(model, ports, inputs).trace();
    most_pages = widest_table(inputs[kTables], most_pages);
    return outputs;
  };
}

}  // namespace roost::generation
