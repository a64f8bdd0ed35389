#pragma once

#include <array>

#include "backends/cpu/block.h"
#include "backends/cpu/expression/code.h"
#include "graph/ops.h"

namespace roost::cpu {

/// The elementwise step of a sum, a mean, a product, a max or a min, on the lanes of a dtype.
class Combiner {
 public:
  /// Form::stored is only for the max of int8 or uint8.
  Combiner(Reduction reduction, DType dtype, Form form = Form::lanes);

  std::int64_t element_bytes() const { return element_bytes_; }
  void combine(const Block& a, const Block& b, MutableBlock to, Extent extent) const {
    const std::array operands = {a, b};
    loop_(operands.data(), to, extent);
  }
  /// Writes the result of reducing nothing.
  void clear(MutableBlock to, Extent extent) const;

 private:
  Elementwise loop_;
  std::int64_t element_bytes_;
  std::array<std::byte, 8> identity_{};
};

/// For argmax and argmin: whether `candidate` displaces `best`, which came before it.
template <class T>
bool displaces(T candidate, T best, bool seeks_largest) {
  // Each comparison is false for a NaN, which then wins unless an earlier one has.
  // NOLINTNEXTLINE(misc-redundant-expression)
  return !(seeks_largest ? candidate <= best : candidate >= best) && best == best;
}

}  // namespace roost::cpu
