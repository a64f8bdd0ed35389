#pragma once

#include <cstddef>
#include <memory>

#include "roost/tensor.h"
#include "tensor/buffer.h"

namespace roost {

struct TensorState {
  BufferPtr buffer;
  DType dtype = DType::float32;
  Shape shape;
  Shape strides;
  std::size_t byte_offset = 0;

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

/// A host tensor with the same elements as a strided view of a row-major host tensor.
Tensor strided_view(const Tensor& base, Shape shape, Shape strides, std::int64_t element_offset);

/// Writes the elements of a host tensor in row-major order. Transposes are done in cache blocks.
void copy_elements(const Tensor& host_tensor, std::byte* to);

/// The tensor as kernels take it: on `device`, row-major and aligned to 16 bytes. Any transfer or
/// copy that this needs goes on `queue`, and host memory is staged before it returns.
Tensor kernel_ready(const Tensor& tensor, DeviceState& device, Queue& queue);

}  // namespace roost
