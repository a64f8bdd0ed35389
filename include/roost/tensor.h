#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "roost/device.h"
#include "roost/dtype.h"

namespace roost {

using Shape = std::vector<std::int64_t>;

struct TensorState;

/// A range of an axis, as in Python: negative positions count from the end, and both are clamped.
struct Slice {
  std::optional<std::int64_t> start = std::nullopt;
  std::optional<std::int64_t> stop = std::nullopt;
  std::int64_t step = 1;
};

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
  /// Whether its memory can be written behind its back: it was wrapped, lent or copied into.
  /// Every read of such a tensor sees the memory anew.
  bool borrowed() const;

  /// This tensor if it is there already, else a row-major copy. A copy to the CPU shares the
  /// bytes of the one read, unless this tensor is borrowed.
  Tensor to(const Device& device) const;

  // Views share the memory and transfer nothing. Negative axes count from the end.

  /// One size may be -1. It copies only if no strides can give the new shape.
  Tensor reshape(const Shape& shape) const;
  /// Axis `i` of the result is axis `order[i]`. An empty order reverses the axes.
  Tensor transpose(const std::vector<int>& order = {}) const;
  Tensor slice(int axis, const Slice& range) const;
  /// One position of an axis, which is removed.
  Tensor select(int axis, std::int64_t index) const;

  /// A new tensor, made on the device from the row-major bytes that start at `byte_offset`. With
  /// no shape it takes them all: in this shape from offset 0, and else along one axis.
  Tensor copy(std::uint64_t byte_offset = 0, const std::optional<Shape>& shape = {},
              std::optional<Stream> stream = {}) const;
  /// The same, overwriting a row-major tensor of this dtype and device, which becomes borrowed.
  /// It returns once the copy is queued.
  void copy_into(const Tensor& destination, std::uint64_t byte_offset = 0,
                 std::optional<Stream> stream = {}) const;

  /// The elements in row-major order. The first call waits for them and fetches them; the bytes
  /// stay valid while any copy of this tensor lives. A string element is a std::string_view.
  std::span<const std::byte> bytes() const;
  /// A copy of the elements. `Element` must match the dtype.
  template <class Element>
  std::vector<Element> to_vector() const {
    // A vector of bool packs its elements into bits.
    using Stored = std::conditional_t<std::is_same_v<Element, bool>, std::uint8_t, Element>;
    std::vector<Stored> elements(static_cast<std::size_t>(size()));
    read_into(elements.data(), dtype_of<Element>());
    if constexpr (std::is_same_v<Element, bool>) {
      return {elements.begin(), elements.end()};
    } else {
      return elements;
    }
  }
  /// The elements of a tensor of strings.
  std::vector<std::string> strings() const;

  /// Internal.
  const TensorState& state() const { return *state_; }

 private:
  void read_into(void* elements, DType expected) const;

  std::shared_ptr<const TensorState> state_;
};

/// Copies row-major host data to a device.
Tensor tensor(const void* data, DType dtype, const Shape& shape,
              const Device& device = roost::device());
/// Strings stay on the CPU.
Tensor string_tensor(std::vector<std::string> elements, const Shape& shape);

}  // namespace roost
