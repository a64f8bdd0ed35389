#pragma once

#include <optional>

#include "graph/graph.h"

namespace roost {

/// Whether the value's own shape, layout or elements vary with this symbol.
bool varies_with(Value value, int symbol);

/// Tries to prove that each row of each output follows from the same row of the inputs alone, and
/// not from its position or the number of rows. Gives the first value for which that fails.
///
/// `rows` is a bare symbol, and the first axis of every input. The proof may add guards.
std::optional<Value> find_mixed_rows(const Values& outputs, const Dim& rows);

}  // namespace roost
