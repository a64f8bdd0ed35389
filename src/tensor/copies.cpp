// Copies within one device.
#include <array>
#include <cstdint>

#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

/// From this size on, a kernel copies from an unaligned address faster than the driver does.
constexpr std::size_t kLargeCopyBytes = 16U << 20U;

std::uintptr_t address_of(const Tensor& tensor) {
  return reinterpret_cast<std::uintptr_t>(tensor.state().data());
}

/// The caller's stream, or the device's own queue.
std::shared_ptr<Queue> queue_on(const Tensor& tensor, std::optional<Stream> stream) {
  DeviceState& device = tensor.state().buffer->device();
  if (stream) return device.queue_for(*stream);
  return {device.shared_from_this(), &device.queue()};
}

/// Both are row-major and of one size.
void copy_bytes(const TensorState& to, const TensorState& from, Queue& queue) {
  from.buffer->before_read(queue);
  to.buffer->before_write(queue);
  queue.copy(to.data(), from.data(), byte_count(from.dtype, from.shape));
  const EventPtr copied = queue.record();
  from.buffer->after_read(queue, copied);
  to.buffer->after_write(queue, copied,
                         Status::merge(std::array{from.status(), to.buffer->status()}));
}

/// The index of the element at a byte offset, which may be the end.
std::int64_t element_at(const Tensor& tensor, std::uint64_t byte_offset) {
  const std::size_t element_size = size_of(tensor.dtype());
  const std::size_t total = byte_count(tensor.dtype(), tensor.shape());
  if (byte_offset > total) {
    fail("byte offset {} is out of bounds for a tensor of {} bytes", byte_offset, total);
  }
  if (byte_offset % element_size != 0) {
    fail("byte offset {} is misaligned: {} elements take {} bytes", byte_offset,
         name_of(tensor.dtype()), element_size);
  }
  return static_cast<std::int64_t>(byte_offset / element_size);
}

/// The row-major elements from a byte offset, in a new shape. A view, if the source allows one.
Tensor range_of(const Tensor& source, std::uint64_t byte_offset, const Shape& shape, Queue& queue) {
  const std::int64_t first = element_at(source, byte_offset);
  if (element_count(shape) > source.size() - first) {
    fail("shape {} from byte offset {} is out of bounds for {} {}", to_string(shape), byte_offset,
         name_of(source.dtype()), to_string(source.shape()));
  }
  if (shape == source.shape()) return source;
  const Tensor dense = source.state().is_dense() ? source : duplicate(source, queue);
  return strided_view(dense, shape, row_major_strides(shape), first);
}

/// Whether the span of memory that `source` reaches meets a row-major `destination`.
bool overlaps(const Tensor& source, const Tensor& destination) {
  const Reach reach = reach_of(source.shape(), source.strides());
  const std::size_t element_size = size_of(source.dtype());
  const std::uintptr_t begin = address_of(source) + reach.lowest * element_size;
  return begin < address_of(destination) + destination.size() * element_size &&
         address_of(destination) < begin + reach.count() * element_size;
}

}  // namespace

Tensor duplicate(const Tensor& tensor, Queue& queue) {
  if (tensor.dtype() == DType::string) return string_tensor(tensor.strings(), tensor.shape());
  const TensorState& source = tensor.state();
  DeviceState& device = source.buffer->device();
  const std::size_t bytes = byte_count(source.dtype, source.shape);
  const bool dense = source.is_dense();

  if (!device.is_host() && (!dense || (bytes >= kLargeCopyBytes && address_of(tensor) % 16 != 0))) {
    Tensor copy = device.view_copier()(tensor, queue);
    device.counters().bytes_copied += static_cast<std::int64_t>(bytes);
    return copy;
  }
  Tensor copy = dense_tensor(device.allocate(bytes, queue), source.dtype, source.shape);
  if (dense) {
    copy_bytes(copy.state(), source, queue);
  } else {
    copy_elements(tensor, copy.state().data());
    copy.state().buffer->after_write(queue, nullptr, source.status());
    device.counters().bytes_copied += static_cast<std::int64_t>(bytes);
  }
  return copy;
}

Tensor Tensor::copy(std::uint64_t byte_offset, const std::optional<Shape>& shape,
                    std::optional<Stream> stream) const {
  const std::shared_ptr<Queue> queue = queue_on(*this, stream);
  const Shape rest =
      byte_offset == 0 ? this->shape() : Shape{size() - element_at(*this, byte_offset)};
  const Tensor range = range_of(*this, byte_offset, shape.value_or(rest), *queue);
  const bool is_whole_copy = range.state().buffer != state_->buffer && range.size() == size();
  return is_whole_copy ? range : duplicate(range, *queue);
}

void Tensor::copy_into(const Tensor& destination, std::uint64_t byte_offset,
                       std::optional<Stream> stream) const {
  const TensorState& target = destination.state();
  if (target.dtype != dtype() || destination.device() != device()) {
    fail("cannot copy {} on {} into {} on {}", name_of(dtype()), device().name(),
         name_of(target.dtype), destination.device().name());
  }
  if (target.buffer->read_only()) fail("cannot copy into a read-only tensor");
  if (!target.is_dense()) {
    fail("cannot copy into a tensor that is not row-major: shape {} has strides {}",
         to_string(target.shape), to_string(target.strides));
  }
  const std::shared_ptr<Queue> queue = queue_on(*this, stream);
  const Tensor range = range_of(*this, byte_offset, target.shape, *queue);
  if (range.size() == 0) return;
  if (overlaps(state_->is_dense() ? range : *this, destination)) {
    fail("the source and the destination of a copy overlap");
  }
  target.buffer->mark_borrowed();
  copy_bytes(target, (range.state().is_dense() ? range : duplicate(range, *queue)).state(), *queue);
}

}  // namespace roost
