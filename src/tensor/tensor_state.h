#pragma once

#include <cstddef>
#include <memory>
#include <mutex>

#include "roost/tensor.h"
#include "tensor/buffer.h"

namespace roost {

/// What reading a tensor brought to the host.
struct ReadCache {
  std::mutex mutex;
  /// Filled once, and never changed.
  HostBytes fetched;
  /// Of a borrowed tensor: overwritten by each read, so that earlier spans stay valid.
  HostBytes refreshed;
};

struct TensorState {
  BufferPtr buffer;
  DType dtype = DType::float32;
  Shape shape;
  Shape strides;
  std::size_t byte_offset = 0;
  /// Of a tensor in a growing buffer, which a later run's fault must not spoil.
  StatusPtr own_status;
  mutable ReadCache read_cache = {};

  /// Of the run that wrote it.
  StatusPtr status() const { return own_status ? own_status : buffer->status(); }
  /// The first element, on the device.
  std::byte* data() const { return buffer->data() + byte_offset; }
  /// Row-major with no gaps.
  bool is_dense() const;
};

/// A row-major tensor over the start of a buffer.
Tensor dense_tensor(BufferPtr buffer, DType dtype, Shape shape);

/// A row-major host tensor over memory that `owner` keeps alive. Nothing is copied, and the
/// address needs no alignment.
Tensor host_view(const void* data, DType dtype, Shape shape, std::shared_ptr<const void> owner);

/// Other sizes and strides over the same memory, starting this far from the first element of
/// `base`. The caller keeps them in range.
Tensor strided_view(const Tensor& base, Shape shape, Shape strides, std::int64_t element_offset);

/// Writes the elements of a host tensor in row-major order. Transposes are done in cache blocks.
void copy_elements(const Tensor& host_tensor, std::byte* to);

/// A row-major copy in new memory on the same device, made on `queue`.
Tensor duplicate(const Tensor& tensor, Queue& queue);

/// The tensor as kernels take it: on `device`, row-major and aligned to 16 bytes. Work on `queue`
/// follows any transfer or copy that this needs, and host memory is staged before it returns.
Tensor kernel_ready(const Tensor& tensor, DeviceState& device, Queue& queue);

}  // namespace roost
