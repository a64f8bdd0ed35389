// Builds core ops, numpy style. Each function checks its operands, and raises an Error that shows
// their shapes. Negative axes count from the end.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "graph/graph.h"
#include "tensor/scalar.h"

namespace roost {

using Axes = std::vector<int>;

/// The axis as an index in [0, rank).
int checked_axis(std::int64_t axis, int rank);
/// begin, begin + 1, ..., end - 1.
Axes axis_range(int begin, int end);

// Sources.

Value constant(Graph& graph, Tensor host_tensor);
Value scalar(Graph& graph, DType dtype, Scalar value);
/// A scalar in the graph and of the dtype of `like`.
Value scalar_like(Value like, double value);
/// int64 values of shape [elements.size()], and of shape [].
Value dim_values(Graph& graph, Dims elements);
Value dim_value(Graph& graph, Dim element);
Value iota(Graph& graph, Dim count, DType dtype = DType::int64);
/// Each element's position along one axis of `shape`.
Value coordinate(Graph& graph, const Dims& shape, int axis, DType dtype = DType::int64);

// What is known while compiling.

/// The elements of a small integer or bool value that follows from constants and shapes.
std::optional<Dims> known_dims(Value x);
/// The same, computed if need be. Raises Undecided if they depend on an input.
Dims fixed_dims(Value x);
/// The one number that fills `x`, if it is a constant of one element or a view of one.
std::optional<Scalar> known_scalar(Value x);

// Views.

/// `layout` indexes the row-major elements of `x`.
Value view(Value x, Layout layout);
/// What lies under any views.
Value viewed(Value x);
/// A view's input, which may be a view too, as views do not always fold. Any other value itself.
Value under_view(Value x);
/// What a view that only regroups the axes looks at; any other value itself.
Value without_reshape(Value value);
/// The map from a value's elements to those of `under_view(value)`.
Layout layout_of(Value value);
Value reshape(Value x, Dims shape);
Value permute(Value x, const Axes& order);
Value move_axis(Value x, int from, int to);
Value unsqueeze(Value x, int axis);
Value squeeze(Value x, int axis);
/// `count` elements from `start`, `step` apart. The caller keeps them in range.
Value slice(Value x, int axis, const Dim& start, const Dim& count, std::int64_t step = 1);
Dims broadcast_shapes(Guards& guards, const Dims& a, const Dims& b);
Value broadcast_to(Value x, const Dims& shape);

// Maps. Operands broadcast, and must share a dtype.

Value map(Function function, Values operands);
bool is_map(Value value, Function function);
Value cast(Value x, DType dtype);
Value bitcast(Value x, DType dtype);
/// In the float type to compute in: float32, unless it is float64.
Value widened(Value x);
/// Raises an Error that calls `x` by this name unless its dtype is a float.
void require_float(Value x, std::string_view name);

/// A value, or a number that takes the dtype of the value beside it.
class Operand {
 public:
  Operand(Value value) : value_(value) {}      // NOLINT(google-explicit-constructor)
  Operand(double number) : number_(number) {}  // NOLINT(google-explicit-constructor)
  Value beside(const Operand& other) const;

 private:
  std::optional<Value> value_;
  double number_ = 0;
};

Value map(Function function, const Operand& a, const Operand& b);
inline Value map(Function function, Value x) { return map(function, Values{x}); }
inline Value operator+(const Operand& a, const Operand& b) { return map(Function::add, a, b); }
inline Value operator-(const Operand& a, const Operand& b) { return map(Function::sub, a, b); }
inline Value operator*(const Operand& a, const Operand& b) { return map(Function::mul, a, b); }
inline Value operator/(const Operand& a, const Operand& b) { return map(Function::div, a, b); }
inline Value operator&(const Operand& a, const Operand& b) { return map(Function::bit_and, a, b); }
inline Value operator|(const Operand& a, const Operand& b) { return map(Function::bit_or, a, b); }
inline Value operator-(Value x) { return map(Function::neg, x); }
inline Value operator~(Value x) { return map(Function::bit_not, x); }
inline Value minimum(const Operand& a, const Operand& b) { return map(Function::min, a, b); }
inline Value maximum(const Operand& a, const Operand& b) { return map(Function::max, a, b); }
inline Value equal(const Operand& a, const Operand& b) { return map(Function::equal, a, b); }
inline Value less(const Operand& a, const Operand& b) { return map(Function::less, a, b); }
inline Value less_equal(const Operand& a, const Operand& b) {
  return map(Function::less_equal, a, b);
}
inline Value clamp(Value x, const Operand& low, const Operand& high) {
  return minimum(maximum(x, low), high);
}
Value select(Value condition, const Operand& yes, const Operand& no);

// Indexing.

/// The core op, with `indices` broadcast to the leading axes of `data`.
Value gather(Value data, Values indices, Gather options = {});
/// numpy's take: the axis is replaced by the axes of `indices`.
Value take(Value data, int axis, Value indices, Gather options = {});
/// Element `s` of the result is data[indices[0][s], indices[1][s], ...]: one index for each axis
/// of `data`, broadcast together.
Value index(Value data, Values indices, Gather options = {});
/// `base` with each update put at base[indices[0][s], indices[1][s], ...]: one index for each axis,
/// broadcast to the shape of the updates. Indices are checked as a gather's are.
Value scatter(Value base, Values indices, Value updates, Scatter options = {});
Value concat(Values parts, int axis);
/// Adds cells that hold the scalar `fill` around each axis; a negative count removes cells.
Value pad(Value x, const Dims& before, const Dims& after, Value fill);

// The operands of MatMul and Conv.

/// One code in each element, with zero points and scales that broadcast to the codes.
Factor quantized(Value codes, std::optional<Value> zero_points = {},
                 std::optional<Value> scales = {});
/// The dtype of the numbers that it stands for.
DType dtype_of(const Factor& x);
/// Those numbers, in the dtype of its scales if it has any, and else in `dtype`.
Value dequantized(const Factor& x, DType dtype, int depth_axis = -1);
/// The same change, such as a view, to its codes, zero points and scales alike.
template <class Change>
Factor with_parts(Factor x, const Change& change) {
  x.values = change(x.values);
  if (x.zero_points) x.zero_points = change(*x.zero_points);
  if (x.scales) x.scales = change(*x.scales);
  return x;
}
/// Adds the MatMul or Conv, with its accumulator, formats and operands filled in.
Value contract(Op op, const Factor& a, const Factor& b, DType dtype, Dims shape,
               std::optional<Value> padding = {});
/// Whether it is a MatMul or a Conv of two operands that have its own dtype.
bool is_plain_contraction(Value node);
/// Whether it is a MatMul of a float matrix by blocks of uint8 codes, whose scales and any zero
/// points have that matrix's dtype. Without zero points or a codebook, zero is the middle code.
bool is_weight_only_matmul(Value node);

// Reductions and layers.

Value reduce(Value x, Reduction reduction, Axes axes, bool keep_dims = false);
Value scan(Value x, Reduction reduction, int axis);
Value sort_positions(Value x, int axis, Sort options = {});
/// numpy's matmul. The result has the dtype of the numbers that `a` stands for.
Value matmul(const Factor& a, const Factor& b);

/// A sliding window as models state it. An empty list means ones, or no padding.
struct WindowSpec {
  Shape sizes;
  Shape strides;
  Shape dilations;
  Dims pads_before;
  Dims pads_after;
  /// Keeps a last window that overhangs the padding, if it starts before the padding at the end.
  bool ceil_mode = false;
};

/// These take and give channels first: an input [N, C, *spatial], and filters [M, C / groups,
/// *taps], from which `conv` takes the window's sizes.
Value conv(const Factor& input, const Factor& filters, WindowSpec spec, std::int64_t groups);
Value pool(Value x, Reduction reduction, const WindowSpec& spec);
Value average_pool(Value x, const WindowSpec& spec, bool count_padding);

Value softmax(Value x, int axis);
/// Over the axes from `first_axis` to the last.
Value norm(Value x, int first_axis, Norm options);
/// As the core op, but `bias` and `sinks` broadcast and the result is [B, H, S, E].
Value attention(Value q, Value k, Value v, std::optional<Value> bias, Attention options,
                std::optional<Value> sinks = {});

/// [B, G, T, D] from a pool [G, rows, D]: for each key, the row that `pages` [B, T] names.
Value rows_of_pool(Value pool, Value pages);

/// A composite or quantized op in terms of the others; nothing for any other op.
std::optional<Value> decompose(Value composite);

}  // namespace roost
