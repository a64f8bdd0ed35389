#pragma once

#include <optional>
#include <span>

#include "graph/dim.h"

namespace roost {

class Guards;

/// An index map: element `i` of `shape` is element `offset + dot(i, strides)` of a row-major
/// source. Strides may be zero, negative or overlapping. An axis of size 1 has stride 0.
struct Layout {
  Dims shape;
  Dims strides;
  Dim offset;

  static Layout dense(Dims shape);
  bool is_dense() const;
  int rank() const { return static_cast<int>(shape.size()); }

  /// Axis `i` of the result is axis `order[i]` of this.
  Layout permuted(std::span<const int> order) const;
  /// Axes [begin, end) alone.
  Layout axes(int begin, int end) const;
  /// The same walk over as few axes as possible; none is of size 1.
  Layout coalesced() const;
  /// With stride 0 on the axes of size 1, so that equal maps compare equal.
  Layout normalized() &&;
  Layout substitute(std::span<const Dim> symbols) const;

  bool operator==(const Layout&) const = default;
};

/// Whether it broadcasts along some axis.
bool repeats_elements(const Layout& layout);

/// The one layout that equals reading `outer` from what `inner` yields, if there is one.
std::optional<Layout> compose(const Layout& outer, const Layout& inner, Guards& guards);

}  // namespace roost
