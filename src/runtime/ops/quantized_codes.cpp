#include "runtime/ops/quantized_codes.h"

#include <bit>
#include <limits>

#include "graph/build.h"
#include "runtime/ops/op_programs.h"
#include "tensor/quantization.h"

namespace roost::ops {
namespace {

int codes_per_byte(QuantizedType type) { return 8 / bits_of(type); }
double code_mask(QuantizedType type) { return (1 << bits_of(type)) - 1; }

/// 0, 1, 2, ... in the narrowest type that will do, as GPUs divide it much faster.
Value positions(Graph& graph, const Dim& count) {
  const bool narrow = graph.guards().less(count, std::numeric_limits<std::int32_t>::max());
  return iota(graph, count, narrow ? DType::int32 : DType::int64);
}

/// Repeats each element along an axis, until the axis has `count`.
Value repeat(Value x, int axis, std::int64_t times, const Dim& count) {
  const Value position = positions(x.graph(), count);
  const auto divisor = static_cast<std::uint64_t>(times);
  const Value source = std::has_single_bit(divisor)
                           ? map(Function::shift_right, position, std::countr_zero(divisor))
                           : position / static_cast<double>(times);
  return take(x, axis, source, {.checked = false});
}

/// Splits an axis into [groups, size], filling the last group with zeros.
Value split_into_groups(Value x, int axis, std::int64_t size) {
  const Dim groups = ceil_div(x.dim(axis), size);
  if (!x.guards().equal(groups * size, x.dim(axis))) {
    Dims after(x.rank());
    after[axis] = groups * size - x.dim(axis);
    x = pad(x, Dims(x.rank()), after, scalar_like(x, 0));
  }
  Dims shape = x.shape();
  shape[axis] = size;
  shape.insert(shape.begin() + axis, groups);
  return reshape(x, std::move(shape));
}

/// One result for each scale.
Value over_groups(Value x, Reduction reduction, const Quantization& scheme) {
  Axes axes = axis_range(0, x.rank());
  if (!scheme.axis) return reduce(x, reduction, axes);
  const int axis = *scheme.axis;
  if (scheme.block_size != 0) {
    return reduce(split_into_groups(x, axis, scheme.block_size), reduction, {axis + 1});
  }
  axes.erase(axes.begin() + axis);
  return reduce(x, reduction, axes);
}

/// A scale or a zero point for each element of `shape`.
Value per_element(Value parameter, const Quantization& scheme, const Dims& shape, DType dtype) {
  if (scheme.axis && scheme.block_size != 0) {
    parameter = repeat(parameter, *scheme.axis, scheme.block_size, shape[*scheme.axis]);
  } else if (scheme.axis) {
    Dims along_axis(shape.size(), 1);
    along_axis[*scheme.axis] = parameter.dim(0);
    parameter = reshape(parameter, std::move(along_axis));
  }
  return cast(broadcast_to(parameter, shape), dtype);
}

Value stored_scales(Value exact, DType dtype) {
  // Small float16 scales are coarse; rounding one down would push its group's ends out of range.
  constexpr double kFloat16Steps = 0x1p24;
  if (dtype == DType::float16) exact = map(Function::ceil, exact * kFloat16Steps) / kFloat16Steps;
  const Value scales = cast(exact, dtype);
  return select(equal(scales, 0.0), 1.0, scales);
}

/// `codes` is int32.
Value pack(Value codes, QuantizedType type) {
  codes = codes & code_mask(type);
  if (codes_per_byte(type) == 1 || codes.rank() == 0) return cast(codes, DType::uint8);
  const Value shifts = iota(codes.graph(), codes_per_byte(type), DType::int32) * bits_of(type);
  const Value groups = split_into_groups(codes, codes.rank() - 1, codes_per_byte(type));
  return cast(reduce(map(Function::shift_left, groups, shifts), Reduction::sum, {-1}),
              DType::uint8);
}

/// The code in the low bits of an int32.
Value lowest_field(Value bits, QuantizedType type) {
  const Value code = bits & code_mask(type);
  // Flipping the sign bit and subtracting it again extends the sign.
  const double sign_bit = -lowest_code(type);
  return sign_bit == 0 ? code : map(Function::bit_xor, code, sign_bit) - sign_bit;
}

Value unpack(Value packed, QuantizedType type, const Dims& shape) {
  const int per_byte = codes_per_byte(type);
  if (per_byte == 1) return bitcast(packed, code_dtype(type));
  if (shape.empty()) return lowest_field(cast(packed, DType::int32), type);
  const Value place = cast(positions(packed.graph(), shape.back()), DType::int32) & (per_byte - 1);
  const Value bytes = cast(repeat(packed, -1, per_byte, shape.back()), DType::int32);
  return lowest_field(map(Function::shift_right, bytes, place * bits_of(type)), type);
}

/// A scale or a zero point of a matrix, to broadcast as decode_by_field lays it out.
Value per_field(Value parameter, const Quantization& scheme, Value packed) {
  if (!scheme.axis) return parameter;
  const bool along_rows = scheme.axis == 0;
  if (scheme.block_size == 0 && along_rows) return unsqueeze(parameter, 1);
  if (scheme.block_size == 0) parameter = unsqueeze(parameter, 0);
  Graph& graph = packed.graph();
  const int per_byte = codes_per_byte(scheme.type);
  const Value columns = positions(graph, packed.dim(1) * per_byte);
  Value column = move_axis(reshape(columns, {packed.dim(1), per_byte}), 1, 0);
  if (!along_rows && scheme.block_size != 0)
    column = column / static_cast<double>(scheme.block_size);
  parameter = move_axis(take(parameter, 1, column, {.checked = false}), 1, 0);
  return along_rows ? repeat(parameter, 1, scheme.block_size, packed.dim(0)) : parameter;
}

template <class Spread>
Factor with_parameters(Value codes, const CodeParameters& parameters, const Spread& spread) {
  const DType wide = widened(parameters.scales).dtype();
  std::optional<Value> zero_points;
  if (parameters.zero_points) zero_points = spread(*parameters.zero_points, wide);
  return quantized(codes, zero_points, spread(parameters.scales, wide));
}

}  // namespace

CodeParameters fit_parameters(Value x, const Quantization& scheme) {
  const double lowest = lowest_code(scheme.type);
  const double highest = highest_code(scheme.type);
  const auto greatest = [&](Value values) {
    return maximum(widened(over_groups(values, Reduction::max, scheme)), 0.0);
  };
  if (!scheme.zero_points) {
    const Value extent = greatest(lowest < 0 ? map(Function::abs, x) : x);
    return {.scales = stored_scales(extent / highest, x.dtype())};
  }
  const Value below_zero = greatest(-x);
  const Value scales = stored_scales((greatest(x) + below_zero) / (highest - lowest), x.dtype());
  const Value zero_points = map(Function::round, below_zero / widened(scales)) + lowest;
  return {scales, cast(clamp(zero_points, lowest, highest), code_dtype(scheme.type))};
}

Value encode(Value x, const Quantization& scheme, const CodeParameters& parameters) {
  const Value wide = widened(x);
  const DType code = code_dtype(scheme.type);
  Value steps = wide / per_element(parameters.scales, scheme, x.shape(), wide.dtype());
  if (!is_float(code)) steps = map(Function::round, steps);
  if (parameters.zero_points) {
    steps = steps + per_element(*parameters.zero_points, scheme, x.shape(), wide.dtype());
  }
  steps = clamp(steps, lowest_code(scheme.type), highest_code(scheme.type));
  return is_float(code) ? bitcast(cast(steps, code), DType::uint8)
                        : pack(cast(steps, DType::int32), scheme.type);
}

Factor decode(Value packed, const Dims& shape, const Quantization& scheme,
              const CodeParameters& parameters) {
  return with_parameters(unpack(packed, scheme.type, shape), parameters,
                         [&](Value x, DType wide) { return per_element(x, scheme, shape, wide); });
}

Factor decode_by_field(Value packed, const Quantization& scheme, const CodeParameters& parameters) {
  const int per_byte = codes_per_byte(scheme.type);
  const Value shifts = reshape(iota(packed.graph(), per_byte, DType::int32) * bits_of(scheme.type),
                               {per_byte, 1, 1});
  const Value bits = map(Function::shift_right, cast(packed, DType::int32), shifts);
  return with_parameters(lowest_field(bits, scheme.type), parameters, [&](Value x, DType wide) {
    return per_field(cast(x, wide), scheme, packed);
  });
}

}  // namespace roost::ops
