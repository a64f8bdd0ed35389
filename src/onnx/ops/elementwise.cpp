#include <algorithm>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

auto unary(Function function) {
  return [function](OpContext& op) { return map(function, op.input(0)); };
}

auto binary(Function function) {
  return [function](OpContext& op) { return map(function, op.input(0), op.input(1)); };
}

auto swapped(Function function) {
  return [function](OpContext& op) { return map(function, op.input(1), op.input(0)); };
}

auto variadic(Function function) {
  return [function](OpContext& op) { return combine(function, op.inputs()); };
}

Value average(OpContext& op) {
  Values operands = op.inputs();
  for (Value& operand : operands) operand = widen(operand);
  return cast(combine(Function::add, operands) / op.input_count(), op.input(0).dtype());
}

Value erf(OpContext& op) {
  const Value x = op.input(0);
  return cast(map(Function::erf, is_float(x.dtype()) ? x : widen(x)), x.dtype());
}

Value reciprocal(OpContext& op) { return 1 / op.input(0); }

Value sign(OpContext& op) {
  const Value x = op.input(0);
  const Value one = scalar_like(x, 1);
  return select(less(0, x), one, select(less(x, 0), -one, x));
}

Value power(OpContext& op) {
  const Value base = op.input(0);
  const Value exponent = op.input(1);
  if (base.dtype() == exponent.dtype()) return pow(base, exponent);
  if (is_integer(base.dtype()) && is_integer(exponent.dtype())) {
    return cast(pow(cast(base, DType::int64), cast(exponent, DType::int64)), base.dtype());
  }
  // A square is recognised by its constant exponent, which a cast would hide.
  if (const auto known = known_scalar(exponent); known && known->real == 2) {
    return pow(base, broadcast_to(scalar_like(base, 2), exponent.shape()));
  }
  const Value wide = widen(base);
  return cast(pow(wide, cast(exponent, wide.dtype())), base.dtype());
}

bool is_never_negative(Value x) {
  if (is_integer(x.dtype()) && !is_signed_integer(x.dtype())) return true;
  const std::optional<Dims> known = known_dims(x);
  return known && std::all_of(known->begin(), known->end(),
                              [&](const Dim& dim) { return x.guards().less_equal(0, dim); });
}

Value modulo(OpContext& op) {
  const Value a = op.input(0);
  const Value b = op.input(1);
  const Value truncated = rem(a, b);
  if (op.flag("fmod") || (is_never_negative(a) && is_never_negative(b))) return truncated;
  const Value zero = select(less(b, 0), scalar_like(b, -0.0), 0.0);
  const Value same_sign = equal(less(truncated, 0), less(b, 0));
  return select(equal(truncated, 0), zero, select(same_sign, truncated, truncated + b));
}

Value bit_shift(OpContext& op) {
  const std::string& direction = op.attribute<std::string>("direction");
  if (direction != "LEFT" && direction != "RIGHT") fail("\"{}\" is not a direction", direction);
  return map(direction == "LEFT" ? Function::shift_left : Function::shift_right, op.input(0),
             op.input(1));
}

double largest_finite(DType dtype) {
  switch (dtype) {
    case DType::float16: return 0x1.FFCp15;
    case DType::bfloat16: return 0x1.FEp127;
    case DType::float64: return std::numeric_limits<double>::max();
    default: return std::numeric_limits<float>::max();
  }
}

// From opset 6 the default bounds are finite, so they clip an infinity.
Value clip(OpContext& op) {
  Value x = op.input(0);
  const double largest = op.opset() < 11 && x.dtype() == DType::float64
                             ? largest_finite(DType::float32)
                             : largest_finite(x.dtype());
  const auto bound = [&](Function function, std::string_view name, int index, double fallback) {
    if (op.has_input(index)) return map(function, x, reshape(op.input(index), {}));
    if (op.has_attribute(name)) return map(function, x, op.attribute<float>(name));
    return op.opset() >= 6 && is_float(x.dtype()) ? map(function, x, fallback) : x;
  };
  x = bound(Function::max, "min", 1, -largest);
  return bound(Function::min, "max", 2, largest);
}

Value is_infinite(OpContext& op) {
  const Value x = widen(op.input(0));
  const bool positive = op.flag("detect_positive", true);
  const bool negative = op.flag("detect_negative", true);
  if (positive && negative) return equal(abs(x), kInfinity);
  if (positive || negative) return equal(x, positive ? kInfinity : -kInfinity);
  return filled(op.graph(), x.shape(), DType::boolean, 0);
}

Value where(OpContext& op) { return select(op.input(0), op.input(1), op.input(2)); }

}  // namespace

OpFamily elementwise_ops() {
  return {"Elementwise",
          {
              {"Abs", 1, unary(Function::abs)},
              {"Acos", 7, unary(Function::acos)},
              {"Acosh", 9, unary(Function::acosh)},
              {"Add", 7, binary(Function::add)},
              {"And", 7, binary(Function::bit_and)},
              {"Asin", 7, unary(Function::asin)},
              {"Asinh", 9, unary(Function::asinh)},
              {"Atan", 7, unary(Function::atan)},
              {"Atanh", 9, unary(Function::atanh)},
              {"BitShift", 11, bit_shift},
              {"BitwiseAnd", 18, binary(Function::bit_and)},
              {"BitwiseNot", 18, unary(Function::bit_not)},
              {"BitwiseOr", 18, binary(Function::bit_or)},
              {"BitwiseXor", 18, binary(Function::bit_xor)},
              {"Ceil", 1, unary(Function::ceil)},
              {"Clip", 1, clip},
              {"Cos", 7, unary(Function::cos)},
              {"Cosh", 9, unary(Function::cosh)},
              {"Div", 7, binary(Function::div), "An integer divided by 0 gives 0."},
              {"Equal", 7, binary(Function::equal)},
              {"Erf", 9, erf},
              {"Exp", 1, unary(Function::exp)},
              {"Expm1", 29, unary(Function::expm1)},
              {"Floor", 1, unary(Function::floor)},
              {"Greater", 7, swapped(Function::less)},
              {"GreaterOrEqual", 12, swapped(Function::less_equal)},
              {"IsInf", 10, is_infinite},
              {"IsNaN", 9, unary(Function::is_nan)},
              {"Less", 7, binary(Function::less)},
              {"LessOrEqual", 12, binary(Function::less_equal)},
              {"Log", 1, unary(Function::log)},
              {"Log1p", 29, unary(Function::log1p)},
              {"Max", 1, variadic(Function::max)},
              {"Mean", 1, average},
              {"Min", 1, variadic(Function::min)},
              {"Mod", 10, modulo},
              {"Mul", 7, binary(Function::mul)},
              {"Neg", 1, unary(Function::neg)},
              {"Not", 1, unary(Function::bit_not)},
              {"Or", 7, binary(Function::bit_or)},
              {"Pow", 7, power},
              {"Reciprocal", 1, reciprocal},
              {"Round", 11, unary(Function::round)},
              {"Sigmoid", 1, unary(Function::sigmoid)},
              {"Sign", 9, sign},
              {"Sin", 7, unary(Function::sin)},
              {"Sinh", 9, unary(Function::sinh)},
              {"Sqrt", 1, unary(Function::sqrt)},
              {"Sub", 7, binary(Function::sub)},
              {"Sum", 1, variadic(Function::add)},
              {"Tan", 7, unary(Function::tan)},
              {"Tanh", 1, unary(Function::tanh)},
              {"Where", 9, where},
              {"Xor", 7, binary(Function::bit_xor)},
          }};
}

}  // namespace roost::onnx
