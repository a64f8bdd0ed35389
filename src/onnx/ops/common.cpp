#include "onnx/ops/common.h"

#include <algorithm>

#include "graph/undecided.h"
#include "onnx/limits.h"
#include "tensor/device_state.h"

namespace roost::onnx {
namespace {

void require_one_element(Value x) {
  if (!holds_one_number(x)) {
    fail("an input that must hold one number has shape {}", shape_text(x));
  }
}

}  // namespace

Value widen(Value x) {
  const bool needs_double = x.dtype() != DType::float32 && size_of(x.dtype()) >= 4;
  return cast(x, needs_double ? DType::float64 : DType::float32);
}

// A narrow float would round the factor, or have no room for it.
Value scaled(Value x, double factor) {
  return factor == 1 ? x : cast((is_float(x.dtype()) ? widened(x) : x) * factor, x.dtype());
}

Value plus_input(Value x, const OpContext& op, int index) {
  return op.has_input(index) ? x + broadcast_to(op.input(index), x.shape()) : x;
}

Value combine(Function function, const Values& operands) {
  Value result = operands.front();
  for (std::size_t i = 1; i < operands.size(); ++i) result = map(function, result, operands[i]);
  return result;
}

Value sum(Value x, Axes axes, bool keep_dims) {
  return reduce(x, Reduction::sum, std::move(axes), keep_dims);
}

Value mean(Value x, Axes axes, bool keep_dims) {
  return reduce(x, Reduction::mean, std::move(axes), keep_dims);
}

bool holds_one_number(Value x) { return x.guards().equal(element_count(x.shape()), 1); }

Dim fixed_dim(Value one_element) {
  require_one_element(one_element);
  return fixed_dims(one_element).front();
}

std::int64_t fixed_integer(Value one_element) {
  return one_element.guards().fix(fixed_dim(one_element));
}

double fixed_real(Value one_element) {
  require_one_element(one_element);
  return load_scalar(one_element.dtype(), fixed_elements(one_element).bytes().data()).real;
}

Dims fixed_shape(Value list) {
  if (element_count(list.shape()).hint() > kMaxRank) fail("a shape has over {} axes", kMaxRank);
  Dims shape = fixed_dims(list);
  for (const Dim& size : shape) {
    if (list.guards().less(size, 0)) fail("{} has a negative size", to_string(hints(shape)));
  }
  return shape;
}

Axes checked_axes(Guards& guards, const Dims& axes, int rank) {
  Axes checked;
  for (const Dim& given : axes) {
    const int axis = checked_axis(guards.fix(given), rank);
    if (std::find(checked.begin(), checked.end(), axis) != checked.end()) {
      fail("axes {} name an axis twice", to_string(hints(axes)));
    }
    checked.push_back(axis);
  }
  return checked;
}

Axes axes_or_all(const OpContext& op, int rank) {
  if (!op.has_attribute("axes")) return axis_range(0, rank);
  return checked_axes(op.guards(), to_dims(op.attribute<Ints>("axes")), rank);
}

std::int64_t unrolled_count(Guards& guards, const Dim& count) {
  if (count.hint() > kMaxUnrolledSteps) {
    fail("it takes {} steps; the limit is {}", count.hint(), kMaxUnrolledSteps);
  }
  return guards.fix(count);
}

Value dim_like(Value like, const Dim& dim) {
  if (dim.is_constant()) return scalar(like.graph(), like.dtype(), Scalar::of_integer(dim.hint()));
  return cast(dim_value(like.graph(), dim), like.dtype());
}

Value constant_list(Graph& graph, const void* elements, DType dtype, std::int64_t count) {
  return constant(graph, tensor(elements, dtype, {count}, host_device()));
}

Value filled(Graph& graph, const Dims& shape, DType dtype, double value) {
  return broadcast_to(scalar(graph, dtype, Scalar::of_real(value)), shape);
}

void require_shape(Value x, const Dims& shape, std::string_view name) {
  const auto same = [&](const Dim& a, const Dim& b) { return x.guards().equal(a, b); };
  if (!std::equal(shape.begin(), shape.end(), x.shape().begin(), x.shape().end(), same)) {
    fail("{} must have shape {}, but has {}", name, to_string(hints(shape)), shape_text(x));
  }
}

Dims dims_between(Value x, int begin, int end) {
  if (begin < 0 || begin > end || end > x.rank()) fail("shape {} has too few axes", shape_text(x));
  return {x.shape().begin() + begin, x.shape().begin() + end};
}

Dims joined(Dims first, const Dims& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Dim divide_evenly(Guards& guards, const Dim& total, const Dim& parts) {
  if (guards.less(0, parts)) {
    if (std::optional<Dim> exact = exact_div(guards.resolve(total), guards.resolve(parts))) {
      return *exact;
    }
    Dim quotient = floor_div(total, parts);
    if (guards.equal(quotient * parts, total)) return quotient;
  }
  fail("a size of {} does not divide into {} equal parts", total.hint(), parts.hint());
}

Value reshape_axes(Value x, int begin, int end, const Dims& sizes) {
  return reshape(x,
                 joined(joined(dims_between(x, 0, begin), sizes), dims_between(x, end, x.rank())));
}

Value merge_axes(Value x, int begin, int end) {
  return reshape_axes(x, begin, end, {element_count(dims_between(x, begin, end))});
}

Value along(Value list, int axis, int rank) {
  Dims shape(rank - checked_axis(axis, rank), 1);
  shape.front() = element_count(list.shape());
  return reshape(list, std::move(shape));
}

Value along_axis_of(Value list, int axis, Value x) {
  const Dim count = element_count(list.shape());
  if (count == 1) return reshape(list, {});
  const Dim& size = x.dim(checked_axis(axis, x.rank()));
  if (!x.guards().equal(count, size) && !x.guards().equal(count, 1)) {
    fail("a parameter of shape {} does not match axis {} of input {}", shape_text(list), axis,
         shape_text(x));
  }
  return along(list, axis, x.rank());
}

Value pick(Value x, int axis, const Dim& position) {
  if (!x.guards().less(position, x.dim(checked_axis(axis, x.rank())))) {
    fail("axis {} of shape {} has no position {}", axis, shape_text(x), position.hint());
  }
  return squeeze(slice(x, axis, position, 1), axis);
}

Value flip(Value x, int axis) { return slice(x, axis, x.dim(axis) - 1, x.dim(axis), -1); }

Value repeat_each(Value x, int axis, const Dim& count) {
  axis = checked_axis(axis, x.rank());
  Dims shape = x.shape();
  shape.insert(shape.begin() + axis + 1, count);
  return merge_axes(broadcast_to(unsqueeze(x, axis + 1), shape), axis, axis + 2);
}

Value pad_axis(Value x, int axis, const Dim& before, const Dim& after, double fill) {
  axis = checked_axis(axis, x.rank());
  Guards& guards = x.guards();
  const Dim size = before + x.dim(axis) + after;
  if (guards.less_equal(before, 0) && guards.less_equal(after, 0) && guards.less_equal(0, size)) {
    return slice(x, axis, -before, size);
  }
  Dims all_before(x.rank());
  Dims all_after(x.rank());
  all_before[axis] = before;
  all_after[axis] = after;
  return pad(x, all_before, all_after, scalar_like(x, fill));
}

Value stack(Values parts, int axis) {
  for (Value& part : parts) part = unsqueeze(part, axis);
  return concat(std::move(parts), axis);
}

}  // namespace roost::onnx
