#include "roost/tensor.h"

#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/heap_errors.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost {

bool TensorState::is_dense() const {
  std::int64_t expected = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 0) return true;
    if (shape[axis] != 1 && strides[axis] != expected) return element_count(shape) == 0;
    if (__builtin_mul_overflow(expected, shape[axis], &expected)) return true;  // It is empty.
  }
  return true;
}

DType Tensor::dtype() const { return state_->dtype; }
const Shape& Tensor::shape() const { return state_->shape; }
const Shape& Tensor::strides() const { return state_->strides; }
std::int64_t Tensor::size() const { return element_count(state_->shape); }
Device Tensor::device() const { return Device(state_->buffer->device().shared_from_this()); }
bool Tensor::borrowed() const { return state_->buffer->borrowed(); }

Tensor dense_tensor(BufferPtr buffer, DType dtype, Shape shape) {
  auto state = std::make_shared<TensorState>();
  state->buffer = std::move(buffer);
  state->dtype = dtype;
  state->strides = row_major_strides(shape);
  state->shape = std::move(shape);
  return Tensor(std::move(state));
}

Tensor host_view(const void* data, DType dtype, Shape shape, std::shared_ptr<const void> owner) {
  const std::span memory(static_cast<std::byte*>(const_cast<void*>(data)),
                         byte_count(dtype, shape));
  auto buffer =
      std::make_shared<Buffer>(host_device().state(), memory, [owner = std::move(owner)] {});
  buffer->mark_read_only();
  return dense_tensor(std::move(buffer), dtype, std::move(shape));
}

Tensor tensor(const void* data, DType dtype, const Shape& shape, const Device& device) {
  if (data == nullptr && element_count(shape) != 0) {
    fail("the data for a tensor of shape {} is a null pointer", to_string(shape));
  }
  const Tensor source = host_view(data, dtype, shape, nullptr);
  return device.state().is_host() ? duplicate(source, device.state().queue()) : source.to(device);
}

Tensor string_tensor(std::vector<std::string> elements, const Shape& shape) try {
  if (std::ssize(elements) != element_count(shape)) {
    fail("{} strings do not fill shape {}", elements.size(), to_string(shape));
  }
  // The elements are views, so that code which moves elements by their size serves strings too.
  struct Storage {
    std::vector<std::string> text;
    std::vector<std::string_view> views;
  };
  const auto storage = std::make_shared<Storage>();
  storage->text = std::move(elements);
  storage->views.assign(storage->text.begin(), storage->text.end());
  return host_view(storage->views.data(), DType::string, shape, storage);
} catch (const std::exception&) {
  rethrow_heap_errors();
}

}  // namespace roost
