#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "roost/device.h"
#include "roost/dtype.h"

namespace roost {

using Shape = std::vector<std::int64_t>;

struct TensorState;

/// An immutable array on a device. Copies share the data, and may be used from any thread.
class Tensor {
 public:
  explicit Tensor(std::shared_ptr<const TensorState> state) : state_(std::move(state)) {}

  DType dtype() const;
  const Shape& shape() const;
  /// In elements.
  const Shape& strides() const;
  /// The number of elements.
  std::int64_t size() const;
  Device device() const;

  /// This tensor if it is there already, else a copy.
  Tensor to(const Device& device) const;
  Tensor reshape(const Shape& shape) const;

  /// The elements in row-major order. The first call waits for them and fetches them; the bytes
  /// stay valid while any copy of this tensor lives.
  std::span<const std::byte> bytes() const;

  /// Internal.
  const TensorState& state() const { return *state_; }

 private:
  std::shared_ptr<const TensorState> state_;
};

/// Copies row-major host data to a device.
Tensor tensor(const void* data, DType dtype, const Shape& shape,
              const Device& device = roost::device());

}  // namespace roost
