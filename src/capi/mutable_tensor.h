#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "capi/memory_info.h"
#include "roost/tensor.h"

namespace roost::capi {

/// A tensor as onnxruntime has it: row-major, at an address, and writable.
///
/// A run's result stays Roost's own immutable tensor, on the session's device, until its address is
/// asked for. So one that is only fed back crosses no bus, and a KV cache is appended in place.
class MutableTensor {
 public:
  /// Over memory that lies at `place`. Strings have their own, and take null.
  MutableTensor(std::shared_ptr<void> memory, DType dtype, Shape shape, const MemoryInfo& place);
  /// With these elements, which will be at `place` once they have an address.
  MutableTensor(const Tensor& elements, const MemoryInfo& place);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  const MemoryInfo& place() const { return place_; }

  /// Of the first element, which for strings is a std::string. It never changes.
  void* address();
  /// Raises an Error for numbers.
  std::vector<std::string>& strings();

  /// The elements, to feed to a run. It is borrowed if there is an address.
  Tensor tensor() const;
  /// Whether they are the same elements at one address.
  bool lies_over(MutableTensor& other);
  /// Raises an Error that calls them by that role and name, unless `assign` will take these.
  void check_fits(const Tensor& elements, std::string_view role, std::string_view name) const;
  void assign(const Tensor& elements);

 private:
  DType dtype_;
  Shape shape_;
  MemoryInfo place_;
  std::vector<std::string> strings_;

  /// Threads may read one tensor at once, and the first to ask for the address changes these.
  mutable std::mutex mutex_;
  std::shared_ptr<void> memory_;
  Tensor tensor_{nullptr};
};

/// Equal elements that no one can change.
Tensor snapshot(const Tensor& tensor);

/// Waits for the caller's work on a stream, before Roost touches borrowed memory of a GPU. It
/// waits once for any number of tensors in a row that lie on one GPU.
class CallerWait {
 public:
  explicit CallerWait(Stream stream = {}) : stream_(stream) {}
  void operator()(const Tensor& tensor);

 private:
  Stream stream_;
  std::optional<Device> done_;
};

}  // namespace roost::capi
