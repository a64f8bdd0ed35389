// The algebra of a MatMul or a Conv of 8-bit codes with an int32 accumulator. Kernels multiply raw
// bytes, and the zero points become sums of rows and of columns.
#pragma once

#include <optional>

#include "graph/build.h"
#include "graph/quantized/integer_range.h"

namespace roost {

/// Whether it is such a node, with operands that are not empty.
bool is_byte_gemm(Value node);

/// codes - zero, where the codes are bytes, and the zero is int32 and the same along the depth.
struct Centered {
  Value codes;
  Value zero;
  IntegerRange zeros;

  bool is_symmetric() const { return zeros == IntegerRange{}; }
  /// The same numbers, from other codes that `amount` has been taken from.
  Centered shifted(std::int64_t amount, DType dtype) const;
};

class ByteGemm {
 public:
  explicit ByteGemm(Value node) : node_(node), in_(node.node()), conv_(node.as<Conv>()) {}

  Value node() const { return node_; }
  const Factor& a() const { return in_.a; }
  const Factor& b() const { return in_.b; }
  std::int64_t groups() const { return conv_ != nullptr ? conv_->groups : 1; }
  Dim depth() const;
  /// The axes of B that make up the depth.
  Axes right_axes() const;
  /// Lines up with the result something that has one element for each column or filter.
  Value by_column(Value x) const { return conv_ != nullptr ? reshape(x, {x.dim(0)}) : x; }

  /// Nothing if a zero point varies along the depth. A's also pads an image, so there it must be
  /// one number, and a code.
  std::optional<Centered> centered_left() const;
  std::optional<Centered> centered_right() const;
  /// The node's result, from the sums of a.codes * b.codes in which padding is a.zero. With groups,
  /// `b` must be symmetric.
  Value without_zero_points(Value sums, const Centered& a, const Centered& b) const;

 private:
  Value row_sums(const Centered& a) const;

  Value node_;
  ContractionOperands<Value> in_;
  const Conv* conv_;
};

/// With the shape of its codes.
Value zero_points_of(const Factor& x);

}  // namespace roost
