#include "tensor/quantization.h"

#include <array>

#include "tensor/fail.h"
#include "tensor/shape.h"

namespace roost {
namespace {

struct Traits {
  std::string_view name;
  int bits;
  DType code;
  double lowest;
  double highest;
};

const Traits& traits_of(QuantizedType type) {
  // In the order of the enumerators.
  static constexpr std::array<Traits, 8> kTable = {{
      {"int8", 8, DType::int8, -128, 127},
      {"uint8", 8, DType::uint8, 0, 255},
      {"int4", 4, DType::int8, -8, 7},
      {"uint4", 4, DType::uint8, 0, 15},
      {"int2", 2, DType::int8, -2, 1},
      {"uint2", 2, DType::uint8, 0, 3},
      {"float8_e4m3fn", 8, DType::float8_e4m3fn, -448, 448},
      {"float8_e5m2", 8, DType::float8_e5m2, -57344, 57344},
  }};
  return kTable.at(static_cast<std::size_t>(type));
}

std::int64_t count_groups(std::int64_t size, std::int64_t group) {
  return size == 0 ? 0 : (size - 1) / group + 1;
}

Shape packed_shape(QuantizedType type, Shape shape) {
  if (!shape.empty()) shape.back() = count_groups(shape.back(), 8 / bits_of(type));
  return shape;
}

Shape scales_shape(const Quantization& scheme, Shape shape) {
  if (!scheme.axis) return {};
  std::int64_t& size = shape[*scheme.axis];
  if (scheme.block_size == 0) return {size};
  size = count_groups(size, scheme.block_size);
  return shape;
}

void check_part(std::string_view name, const Tensor& part, DType dtype, const Shape& shape) {
  if (part.dtype() != dtype || part.shape() != shape) {
    fail("the {} must be {} {}, but are {} {}", name, name_of(dtype), to_string(shape),
         name_of(part.dtype()), to_string(part.shape()));
  }
}

}  // namespace

int bits_of(QuantizedType type) { return traits_of(type).bits; }
std::string_view name_of(QuantizedType type) { return traits_of(type).name; }
DType code_dtype(QuantizedType type) { return traits_of(type).code; }
double highest_code(QuantizedType type) { return traits_of(type).highest; }
double lowest_code(QuantizedType type) { return traits_of(type).lowest; }

Quantization checked_scheme(Quantization scheme, const Shape& shape) {
  if (scheme.axis) scheme.axis = static_cast<int>(axis_index(*scheme.axis, shape));
  if (scheme.block_size < 0) fail("block_size {} is negative", scheme.block_size);
  if (scheme.block_size != 0 && !scheme.axis) fail("a block_size needs an axis");
  if (scheme.zero_points && is_float(code_dtype(scheme.type))) {
    fail("{} takes no zero points", name_of(scheme.type));
  }
  return scheme;
}

void check_parameters(const Quantization& scheme, const Shape& shape, const Tensor& scales,
                      const std::optional<Tensor>& zero_points) {
  if (!is_float(scales.dtype())) {
    fail("the scales must be floats, but are {}", name_of(scales.dtype()));
  }
  check_part("scales", scales, scales.dtype(), scales_shape(scheme, shape));
  if (scheme.zero_points != zero_points.has_value()) {
    fail("the scheme has {}",
         zero_points ? "no zero points, but some were given" : "zero points, but none were given");
  }
  if (zero_points) check_part("zero points", *zero_points, code_dtype(scheme.type), scales.shape());
}

QuantizedTensor::QuantizedTensor(Shape shape, Quantization scheme, Tensor packed, Tensor scales,
                                 std::optional<Tensor> zero_points)
    : shape_(std::move(shape)),
      scheme_(checked_scheme(scheme, shape_)),
      packed_(std::move(packed)),
      scales_(std::move(scales)),
      zero_points_(std::move(zero_points)) {
  element_count(shape_);
  check_part("packed codes", packed_, DType::uint8, packed_shape(scheme_.type, shape_));
  check_parameters(scheme_, shape_, scales_, zero_points_);
  if (scales_.device() != device() || (zero_points_ && zero_points_->device() != device())) {
    fail("the scales and zero points must be on {}, as the codes are", device().name());
  }
}

QuantizedTensor QuantizedTensor::to(const Device& device) const {
  return {shape_, scheme_, packed_.to(device), scales_.to(device),
          zero_points_ ? std::optional(zero_points_->to(device)) : std::nullopt};
}

}  // namespace roost
