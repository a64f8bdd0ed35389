#include "graph/derived_dims.h"
#include "onnx/decisions.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "tensor/tensor_state.h"

namespace roost::onnx {
namespace {

template <class Element>
Value attribute_list(const OpContext& op, std::string_view name, DType dtype) {
  const auto list =
      std::make_shared<std::vector<Element>>(op.attribute<std::vector<Element>>(name));
  return constant(op.graph(), host_view(list->data(), dtype, {std::ssize(*list)}, list));
}

bool holds_strings(const NodeView& node) {
  return node.has_attribute("value")
             ? node.attribute<StoredTensor>("value").type->dtype == DType::string
             : node.has_attribute("value_string") || node.has_attribute("value_strings");
}

Item constant_op(OpContext& op) {
  Graph& graph = op.graph();
  for (const char* name : {"value", "sparse_value"}) {
    if (!op.has_attribute(name)) continue;
    const auto& stored = op.attribute<StoredTensor>(name);
    return {constant(graph, stored.load()), *stored.type};
  }
  if (op.has_attribute("value_int")) {
    return scalar(graph, DType::int64, Scalar::of_integer(op.attribute<std::int64_t>("value_int")));
  }
  if (op.has_attribute("value_float")) {
    return scalar(graph, DType::float32, Scalar::of_real(op.attribute<float>("value_float")));
  }
  if (op.has_attribute("value_ints")) {
    return attribute_list<std::int64_t>(op, "value_ints", DType::int64);
  }
  if (op.has_attribute("value_floats")) {
    return attribute_list<float>(op, "value_floats", DType::float32);
  }
  fail("it has no value that is a number or a tensor of numbers");
}

Item constant_of_shape(OpContext& op) {
  const Dims shape = fixed_shape(op.input(0));
  if (!op.has_attribute("value")) return filled(op.graph(), shape, DType::float32, 0);
  const auto& stored = op.attribute<StoredTensor>("value");
  return {broadcast_to(reshape(constant(op.graph(), stored.load()), {}), shape), *stored.type};
}

// start, start + delta, ..., with no arithmetic for the usual 0 and 1.
Value progression(Value start, Value delta, const Dim& count) {
  const auto is = [](Value x, double number) {
    const std::optional<Scalar> known = known_scalar(x);
    return known && known->real == number;
  };
  Value values = iota(start.graph(), count, start.dtype());
  if (!is(delta, 1)) values = values * reshape(delta, {});
  return is(start, 0) ? values : values + reshape(start, {});
}

// A float that is a converted dim, as in arange(length, dtype=float), can stay symbolic.
std::optional<Dim> as_whole_number(Value x) {
  if (is_integer(x.dtype())) return fixed_dim(x);
  if (const std::optional<Scalar> known = known_scalar(x)) {
    if (static_cast<double>(known->integer) == known->real) return known->integer;
    return std::nullopt;
  }
  while (x.as<View>() != nullptr && element_count(x.input(0).shape()) == 1) x = x.input(0);
  if (!is_map(x, Function::cast) || size_of(x.dtype()) < 4 || !known_dims(x.input(0))) {
    return std::nullopt;
  }
  constexpr std::int64_t kExactLimit = 1 << 24;
  const Dim dim = fixed_dim(x.input(0));
  const bool exact = x.guards().less(-kExactLimit, dim) && x.guards().less(dim, kExactLimit);
  return exact ? std::optional(dim) : std::nullopt;
}

// com.microsoft's Range may leave it out.
Value delta_of(const OpContext& op) {
  const bool is_implied = op.node().domain == kMicrosoftDomain && !op.has_input(2);
  return is_implied ? scalar_like(op.input(0), 1) : op.input(2);
}

Dim range_length(OpContext& op) {
  Guards& guards = op.guards();
  const std::optional<Dim> start = as_whole_number(op.input(0));
  const std::optional<Dim> limit = as_whole_number(op.input(1));
  const std::optional<Dim> delta = as_whole_number(delta_of(op));
  if (start && limit && delta) {
    if (guards.equal(*delta, 0)) fail("delta is 0");
    return guards.max(guards.less(0, *delta) ? ceil_div(*limit - *start, *delta)
                                             : ceil_div(*start - *limit, -*delta),
                      0);
  }
  const Value first = widen(parameter(op, 0));
  const Value span = cast(widen(parameter(op, 1)) - first, DType::float64);
  const Value steps = op.has_input(2) ? span / cast(parameter(op, 2), DType::float64) : span;
  const Value count = select(less(steps, 0x1p62), ceil(maximum(steps, 0)), -1);
  if (!holds_one_number(count)) {
    fail("an input that must hold one number has shape {}", shape_text(count));
  }
  Dim length = derived_dims(count).front();
  if (guards.less(length, 0)) fail("the range has no end");
  return length;
}

Value range(OpContext& op) {
  const Value start = op.input(0);
  const Value delta = delta_of(op);
  if (!is_float(start.dtype())) return progression(start, delta, range_length(op));
  return cast(progression(widen(start), widen(delta), range_length(op)), start.dtype());
}

// Each element's column minus its row.
Value diagonal_number(Value matrices) {
  const Dims shape = dims_between(matrices, matrices.rank() - 2, matrices.rank());
  return coordinate(matrices.graph(), shape, 1) - coordinate(matrices.graph(), shape, 0);
}

Value eye_like(OpContext& op) {
  const Value x = op.input(0, 2);
  const DType dtype = element_type(op.attribute("dtype", op.input_type(0).code)).dtype;
  return cast(equal(diagonal_number(x), dim_value(op.graph(), op.attribute("k", 0))), dtype);
}

Value trilu(OpContext& op) {
  const Value x = op.input(0);
  const Value k = op.has_input(1) ? reshape(op.input(1), {}) : dim_value(op.graph(), 0);
  const Value diagonal = diagonal_number(x);
  return select(op.flag("upper", true) ? less_equal(k, diagonal) : less_equal(diagonal, k), x, 0);
}

Value one_hot(OpContext& op) {
  const Dims given = derived_dims(reshape(parameter(op, 1), {1}));
  const Dim depth = fixed_shape(dim_values(op.graph(), given)).front();
  const Value values = op.input(2);
  require_shape(values, {2}, "values");
  Value indices = cast(op.input(0), DType::int64);
  if (op.opset() >= 11) {
    indices = select(less(indices, 0), indices + dim_like(indices, depth), indices);
  }
  const int rank = indices.rank() + 1;
  const int axis = op.axis(-1, rank);
  const Value hot = equal(unsqueeze(indices, axis), along(iota(op.graph(), depth), axis, rank));
  return select(hot, pick(values, 0, 1), pick(values, 0, 0));
}

}  // namespace

OpFamily generator_ops() {
  return {"Constants and patterns",
          {
              {.name = "Constant", .lower = constant_op, .needs_host = holds_strings},
              {"ConstantOfShape", 9, constant_of_shape},
              {"EyeLike", 9, eye_like},
              {"OneHot", 9, one_hot},
              {"Range", 11, range},
              {"Trilu", 14, trilu},
          }};
}

}  // namespace roost::onnx
