#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "roost/tensor.h"

namespace roost {

enum class QuantizedType : std::uint8_t {
  int8,
  uint8,
  int4,
  uint4,
  int2,
  uint2,
  float8_e4m3fn,
  float8_e5m2,
};

int bits_of(QuantizedType type);
/// The enumerator's name, such as "int4".
std::string_view name_of(QuantizedType type);

/// How codes stand for numbers: (code - zero_point) * scale.
struct Quantization {
  QuantizedType type = QuantizedType::int8;
  /// With none there is one scale, of shape []. Else there is one for each position of this
  /// axis, in a tensor of one axis.
  std::optional<int> axis = std::nullopt;
  /// If not 0, each run of this many elements along `axis` has a scale of its own. The scales then
  /// have the tensor's shape, with that axis divided and rounded up.
  std::int64_t block_size = 0;
  /// For integer types only.
  bool zero_points = false;

  bool operator==(const Quantization&) const = default;
};

/// Packed codes with the scheme that gives them meaning. Immutable, as a Tensor is.
class QuantizedTensor {
 public:
  /// `packed` is uint8. Codes narrower than a byte are packed along the last axis, the first in the
  /// lowest bits, and each row starts a new byte. `scales` is of a float dtype. `zero_points` has
  /// their shape and is not packed: int8 for a signed type, else uint8. All share a device.
  QuantizedTensor(Shape shape, Quantization scheme, Tensor packed, Tensor scales,
                  std::optional<Tensor> zero_points = {});

  const Shape& shape() const { return shape_; }
  /// Of the numbers that it stands for, which is that of its scales.
  DType dtype() const { return scales_.dtype(); }
  Device device() const { return packed_.device(); }
  /// Its axis is never negative.
  const Quantization& scheme() const { return scheme_; }

  const Tensor& packed() const { return packed_; }
  const Tensor& scales() const { return scales_; }
  const std::optional<Tensor>& zero_points() const { return zero_points_; }

  /// It travels packed.
  QuantizedTensor to(const Device& device) const;

 private:
  Shape shape_;
  Quantization scheme_;
  Tensor packed_;
  Tensor scales_;
  std::optional<Tensor> zero_points_;
};

}  // namespace roost
