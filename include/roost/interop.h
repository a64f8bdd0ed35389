// Sharing memory with other libraries, with no copy. This is all that DLPack needs.
//
// Shared memory keeps the order of the other library's stream: Roost's work on it starts after
// what that stream has queued, and what the stream queues later starts after Roost's work.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "roost/tensor.h"

namespace roost {

struct WrapOptions {
  /// In elements, and possibly zero or negative. Empty means row-major.
  Shape strides = {};
  /// Called once, when the last tensor over the memory is gone and the work on it is done. If work
  /// is pending then, a later wrap, read, stats, synchronize or trim calls it. It must not throw,
  /// and is not called if `wrap` raises.
  std::function<void()> deleter = nullptr;
  /// Where the owner works on the memory; it must outlive the tensor. With none, the caller sees
  /// to the order. The CPU ignores it.
  std::optional<Stream> stream = std::nullopt;
  /// Such a tensor cannot be copied into, and is lent as a copy.
  bool read_only = false;
};

/// A borrowed tensor over the caller's memory on that device. `data` is its first element.
Tensor wrap(void* data, DType dtype, const Shape& shape, const Device& device,
            WrapOptions options = {});

/// A borrowed tensor whose elements are not set. The caller fills it in place, through `lend`: on
/// the host if the device's memory is unified. Work that reads it must be over before it is
/// changed.
Tensor empty(DType dtype, const Shape& shape, const Device& device = roost::device());

struct Loan {
  /// The first element, on the tensor's device. The loan lasts while any copy of this lives.
  std::shared_ptr<void> data;
  /// In elements, and never negative.
  Shape strides;
  bool copied = false;
};

/// Whether `lend` must copy: the memory is read-only, as weights are, or a stride is negative.
bool lends_as_copy(const Tensor& tensor);

/// Lets another library read and write a tensor's memory, which becomes borrowed. The stream must
/// outlive the loan. With no stream, this waits until Roost's work on the memory is done.
Loan lend(const Tensor& tensor, std::optional<Stream> stream = {});

}  // namespace roost
