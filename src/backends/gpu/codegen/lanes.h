// How elements lie in memory, and so how many of them a thread can move at once.
#pragma once

#include <optional>
#include <vector>

#include "graph/schedule.h"

namespace roost::gpu {

/// Consecutive axes that one flat index counts through.
struct AxisGroup {
  int begin = 0;
  int end = 0;
};
using AxisGroups = std::vector<AxisGroup>;

/// All axes but the last, and the last.
AxisGroups rows_and_columns(const Dims& shape);

/// One flat index.
AxisGroups all_axes(const Expression& expression);

bool is_narrow_float(DType dtype);
/// The largest power of two, up to `most`, that always divides `size`.
int lanes_dividing(const Dim& size, int most);
/// How many elements fill 16 bytes.
int full_lanes(DType dtype);

/// Whether no symbol has a part in it.
bool is_fixed(const Layout& layout);
/// Whether every line along the last axis can be read in aligned pieces of 16 bytes.
bool has_aligned_lines(const Layout& layout, DType dtype);

/// Enough lanes for 16-byte accesses to the narrowest type in memory, as far as the widest allows.
int preferred_lanes(const Expression& expression, DType stored);

/// The layout of the load that reads the most; null if there is no load.
const Layout* main_read(const Expression& expression);

/// Whether that load is contiguous along the last of these axes that is longer than 1.
bool is_contiguous_along(const Expression& expression, AxisGroup axes);

/// A result [..., across, width] whose main read is contiguous along `across`.
struct Transposition {
  Dim across;
  Dim width;
};

std::optional<Transposition> find_transposition(const Expression& expression);

}  // namespace roost::gpu
