// What lowerings of several families share.
#pragma once

#include <limits>
#include <vector>

#include "onnx/op_context.h"

namespace roost::onnx {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNotANumber = std::numeric_limits<double>::quiet_NaN();

inline Value abs(Value x) { return map(Function::abs, x); }
inline Value floor(Value x) { return map(Function::floor, x); }
inline Value ceil(Value x) { return map(Function::ceil, x); }
inline Value round(Value x) { return map(Function::round, x); }
inline Value sqrt(Value x) { return map(Function::sqrt, x); }
inline Value exp(Value x) { return map(Function::exp, x); }
inline Value log(Value x) { return map(Function::log, x); }
inline Value sin(Value x) { return map(Function::sin, x); }
inline Value cos(Value x) { return map(Function::cos, x); }
inline Value tanh(Value x) { return map(Function::tanh, x); }
inline Value sigmoid(Value x) { return map(Function::sigmoid, x); }
inline Value is_nan(Value x) { return map(Function::is_nan, x); }
inline Value pow(const Operand& a, const Operand& b) { return map(Function::pow, a, b); }
inline Value rem(const Operand& a, const Operand& b) { return map(Function::rem, a, b); }

/// As float32, unless that would lose digits: float64 and wide integers become float64.
Value widen(Value x);
/// x * factor, and just x for a factor of 1.
Value scaled(Value x, double factor);
/// x plus the optional input, which must not make it larger.
Value plus_input(Value x, const OpContext& op, int index);
/// function(function(operands[0], operands[1]), operands[2]) and so on.
Value combine(Function function, const Values& operands);
Value sum(Value x, Axes axes, bool keep_dims = false);
Value mean(Value x, Axes axes, bool keep_dims = false);

// Parameters that are inputs. A Dim may hold derived symbols, and a number is fixed by guards.

bool holds_one_number(Value x);
Dim fixed_dim(Value one_element);
std::int64_t fixed_integer(Value one_element);
double fixed_real(Value one_element);
/// A list of sizes, none of them negative.
Dims fixed_shape(Value list);
/// As indices in [0, rank), none of them twice.
Axes checked_axes(Guards& guards, const Dims& axes, int rank);

/// The "axes" attribute, or else every axis.
Axes axes_or_all(const OpContext& op, int rank);

/// How many copies of a step to put in the plan. Raises an Error if that is too many.
std::int64_t unrolled_count(Guards& guards, const Dim& count);
constexpr std::string_view kUnrolledNote = "Unrolled: a plan for each size, of up to 4096 steps.";

// Sources.

/// A dim as a scalar in the graph and of the dtype of `like`.
Value dim_like(Value like, const Dim& dim);
Value filled(Graph& graph, const Dims& shape, DType dtype, double value);
/// A constant of one axis.
Value constant_list(Graph& graph, const void* elements, DType dtype, std::int64_t count);
template <class List>
Value constant_list(Graph& graph, const List& list) {
  return constant_list(graph, list.data(), dtype_of<typename List::value_type>(), std::ssize(list));
}

// Shapes.

/// Raises an Error that calls `x` by this name unless it has the shape.
void require_shape(Value x, const Dims& shape, std::string_view name);
/// The sizes of axes [begin, end).
Dims dims_between(Value x, int begin, int end);
Dims joined(Dims first, const Dims& second);
/// `total / parts`, which must leave nothing over.
Dim divide_evenly(Guards& guards, const Dim& total, const Dim& parts);
/// Replaces axes [begin, end) by axes of these sizes.
Value reshape_axes(Value x, int begin, int end, const Dims& sizes);
Value merge_axes(Value x, int begin, int end);
/// The elements of `list`, shaped to broadcast along one axis of a tensor of this rank.
Value along(Value list, int axis, int rank);
/// The same, after checking that there is one element, or one for each position along the axis.
Value along_axis_of(Value list, int axis, Value x);
/// One position along an axis, without that axis.
Value pick(Value x, int axis, const Dim& position);
/// From and to [N, *spatial, C].
inline Value channels_first(Value x) { return move_axis(x, -1, 1); }
inline Value channels_last(Value x) { return move_axis(x, 1, -1); }
Value flip(Value x, int axis);
/// Each position along the axis, `count` times in a row.
Value repeat_each(Value x, int axis, const Dim& count);
/// Adds cells at the two ends of one axis; a negative count removes cells.
Value pad_axis(Value x, int axis, const Dim& before, const Dim& after, double fill = 0);
/// Joins equal shapes along a new axis.
Value stack(Values parts, int axis);

}  // namespace roost::onnx
