#include "onnx/ops/casts.h"

#include <cmath>

#include "onnx/ops/common.h"
#include "onnx/ops/families.h"

namespace roost::onnx {
namespace {

// The largest power of two that is at most |x|, and 0 for a subnormal float32.
Value power_of_two_below(Value x) {
  constexpr std::uint32_t kExponentMask = 0x7F800000;
  return bitcast(bitcast(x, DType::uint32) & kExponentMask, DType::float32);
}

Value to_power_of_two(Value x, const SmallFloat& format, const OpContext& op) {
  x = abs(cast(x, DType::float32));
  const Value below = power_of_two_below(x);
  // How far above a power of two the rounding turns to the next one.
  const auto turn = op.choice<double>(
      "round_mode", {{"up", std::nextafter(1.0F, 2.0F)}, {"nearest", 1.5}, {"down", 2}});
  const double smallest = std::ldexp(1, -format.bias);
  const Value rounded = select(less(x, below * turn), below, below * 2);
  const Value bounded = clamp(rounded, smallest, format.largest);
  const Value fits = op.flag("saturate", true)
                         ? ~is_nan(x)
                         : less_equal(smallest, x) & less_equal(rounded, format.largest);
  return select(fits, bounded, kNotANumber);
}

// An integer keeps its low bits. ONNX leaves a float that is out of range undefined, and its
// reference gives 0.
Value to_small_integer(Value x, const ElementType& type) {
  const auto lowest = static_cast<double>(type.lowest());
  const double mask = static_cast<double>(type.highest()) - lowest;
  const Value whole = cast(x, DType::int32);
  const Value wrapped = ((whole - lowest) & mask) + lowest;
  return cast(is_float(x.dtype()) ? select(equal(wrapped, whole), whole, 0) : wrapped, type.dtype);
}

Item convert(const OpContext& op, const ElementType& type) {
  const Value x = op.input(0);
  if (op.input_type(0).code == type.code) return {x, type};
  if (type.small_float) {
    return {type.small_float->mantissa_bits == 0
                ? to_power_of_two(x, *type.small_float, op)
                : to_small_float(x, type, op.flag("saturate", true)),
            type};
  }
  return {type.widened ? to_small_integer(x, type) : cast(x, type.dtype), type};
}

Item cast_to(OpContext& op) { return convert(op, element_type(op.attribute<std::int64_t>("to"))); }

bool casts_to_strings(const NodeView& node) {
  return node.attribute("to", 0) == element_type(DType::string).code;
}

void check_target(const NodeView& node) {
  if (node.has_attribute("to")) element_type(node.attribute<std::int64_t>("to"));
}

Item cast_like(OpContext& op) { return convert(op, op.input_type(1)); }

Value reinterpret(OpContext& op) {
  const ElementType& type = element_type(op.attribute<std::int64_t>("to"));
  if (type.widened || op.input_type(0).widened) {
    fail("reading {} as {} is not supported", op.input_type(0).name, type.name);
  }
  return bitcast(op.input(0), type.dtype);
}

}  // namespace

Value to_small_float(Value x, const ElementType& type, bool saturate) {
  const SmallFloat& format = type.small_float.value();
  const bool has_nan = format.specials != SmallFloat::Specials::none;
  x = cast(x, DType::float32);
  if (saturate || !has_nan) x = clamp(x, -format.largest, format.largest);
  if (!type.widened) return cast(x, type.dtype);

  const Value spacing = maximum(power_of_two_below(x), std::ldexp(1, 1 - format.bias)) *
                        std::ldexp(1, -format.mantissa_bits);
  const Value rounded = round(x / spacing) * spacing;
  if (!has_nan) return select(is_nan(x), 0, rounded);
  // The code of negative zero stands for NaN.
  return select(less_equal(abs(rounded), format.largest), select(equal(rounded, 0), 0, rounded),
                kNotANumber);
}

OpFamily cast_ops() {
  return {"Casts",
          {
              {"BitCast", 26, reinterpret, "Not to or from a widened type."},
              {.name = "Cast",
               .since = 6,
               .lower = cast_to,
               .needs_host = casts_to_strings,
               .check = check_target},
              {"CastLike", 15, cast_like},
          }};
}

}  // namespace roost::onnx
