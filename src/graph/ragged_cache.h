// A KV cache [B, H, T, D] in which each batch entry has a length of its own.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace roost {

/// `length` rows: those of `past` before each entry's end, int64 [B], and then zeros.
Value rows_before(Value past, Value ends, const Dim& length);
/// `cache` with `tokens` [B, H, S, D] from each entry's start on. They must fit.
Value with_tokens_at(Value cache, Value tokens, Value starts, Scatter options = {});

/// Each entry's new tokens follow its own rows of the past, and zeros follow them.
struct RaggedAppend {
  Value past;
  Value tokens;
  Value starts;

  Value present(const Dim& length) const {
    return with_tokens_at(rows_before(past, starts, length), tokens, starts);
  }
  /// What this is the present of, if its past is an Input.
  static std::optional<RaggedAppend> of(Value present);
};

/// Whether its keys lie in a cache that is written in place, much of which is padding.
bool reads_padded_cache(const AttentionOperands<Value>& attention);

}  // namespace roost
