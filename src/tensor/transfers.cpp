// Moving tensors between the host and a device.
#include <cstring>

#include "tensor/device_state.h"
#include "tensor/extraction.h"
#include "tensor/fail.h"
#include "tensor/heap_errors.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

/// A smaller upload is over sooner than two queues can be ordered, so overlap gains nothing.
constexpr std::size_t kOverlappedUploadBytes = 64U << 10U;

void check_status(const TensorState& tensor) {
  if (const StatusPtr status = tensor.status()) status->check();
}

/// For a tensor in unified memory: the host may then read it.
void await_writes(const TensorState& tensor) {
  if (!tensor.buffer->device().is_host()) tensor.buffer->before_read(host_device().state().queue());
  check_status(tensor);
}

HostBytes gather_on_host(const Tensor& tensor) {
  await_writes(tensor.state());
  HostBytes gathered = allocate_host_bytes(byte_count(tensor.dtype(), tensor.shape()));
  copy_elements(tensor, gathered.get());
  return gathered;
}

HostBytes download(const Tensor& tensor) {
  const std::shared_ptr<Queue> queue = tensor.state().buffer->device().download_queue();
  // Gathering on the device first means that only the view's own bytes cross the bus.
  const Tensor dense = tensor.state().is_dense() ? tensor : duplicate(tensor, *queue);
  const TensorState& source = dense.state();
  source.buffer->before_read(*queue);
  HostBytes fetched = queue->fetch(source.data(), byte_count(source.dtype, source.shape));
  check_status(source);
  return fetched;
}

/// The row-major elements in host memory of their own, which later calls share unless the tensor
/// is borrowed.
HostBytes read(const Tensor& tensor) {
  DeviceState& device = tensor.state().buffer->device();
  const auto fetch = device.is_unified() ? gather_on_host : download;
  HostBytes bytes;
  if (tensor.borrowed()) {
    bytes = fetch(tensor);
  } else {
    ReadCache& cache = tensor.state().read_cache;
    const std::lock_guard lock(cache.mutex);
    if (cache.fetched == nullptr) cache.fetched = fetch(tensor);
    bytes = cache.fetched;
  }
  device.release_finished();
  return bytes;
}

/// A row-major host tensor with the same elements.
Tensor on_host(const Tensor& tensor) {
  if (tensor.state().buffer->device().is_host() && tensor.state().is_dense()) return tensor;
  const HostBytes bytes = read(tensor);
  return host_view(bytes.get(), tensor.dtype(), tensor.shape(), bytes);
}

/// `reader` is the queue that is expected to use it first.
Tensor upload(const Tensor& tensor, DeviceState& device, Queue& reader) {
  if (tensor.dtype() == DType::string) {
    fail("strings stay on the CPU, and cannot be sent to {}", device.name());
  }
  const Tensor host = on_host(tensor);
  const std::span<const std::byte> bytes = host.bytes();
  const bool beside = device.is_unified() || bytes.size() >= kOverlappedUploadBytes;
  Queue& queue = beside ? device.upload_queue() : reader;
  BufferPtr buffer = device.allocate(bytes.size(), queue);
  queue.upload(buffer->data(), bytes.data(), bytes.size());
  buffer->after_write(queue, queue.record());
  return dense_tensor(std::move(buffer), tensor.dtype(), tensor.shape());
}

}  // namespace

std::span<const std::byte> Tensor::bytes() const {
  const std::size_t count = byte_count(dtype(), shape());
  if (state_->buffer->device().is_unified() && state_->is_dense()) {
    await_writes(*state_);
    return {state_->data(), count};
  }
  HostBytes bytes = read(*this);
  ReadCache& cache = state_->read_cache;
  const std::lock_guard lock(cache.mutex);
  if (bytes == cache.fetched) return {bytes.get(), count};
  if (cache.refreshed == nullptr) {
    cache.refreshed = std::move(bytes);
  } else if (std::memcmp(cache.refreshed.get(), bytes.get(), count) != 0) {
    // Other threads may be reading the last span, so equal bytes are left alone.
    std::memcpy(cache.refreshed.get(), bytes.get(), count);
  }
  return {cache.refreshed.get(), count};
}

void Tensor::read_into(void* elements, DType expected) const {
  if (dtype() != expected) {
    fail("the tensor holds {}, not {}", name_of(dtype()), name_of(expected));
  }
  const Tensor host = on_host(*this);
  check_status(host.state());
  copy_elements(host, static_cast<std::byte*>(elements));
}

std::vector<std::string> Tensor::strings() const try {
  std::vector<std::string_view> views(dtype() == DType::string ? size() : 0);
  read_into(views.data(), DType::string);
  return {views.begin(), views.end()};
} catch (const std::exception&) {
  rethrow_heap_errors();
}

Tensor Tensor::to(const Device& device) const {
  DeviceState& target = device.state();
  if (&target == &state_->buffer->device()) return *this;
  return target.is_host() ? on_host(*this) : upload(*this, target, target.queue());
}

HostBytes extract(Tensor tensor) {
  if (!tensor.state().buffer->device().is_host()) return download(tensor);
  check_status(tensor.state());
  // Copies of a tensor share one reference to the buffer, so only a new view can count the others.
  tensor = strided_view(tensor, tensor.shape(), tensor.strides(), 0);
  const TensorState& state = tensor.state();
  const bool is_ours_alone =
      state.buffer.use_count() == 1 && !state.buffer->borrowed() && !state.buffer->read_only();
  if (is_ours_alone && state.is_dense()) return {state.buffer, state.data()};
  return gather_on_host(tensor);
}

Tensor kernel_ready(const Tensor& tensor, DeviceState& device, Queue& queue) {
  const TensorState& state = tensor.state();
  if (&state.buffer->device() != &device) {
    Tensor moved = device.is_host() ? on_host(tensor) : upload(tensor, device, queue);
    moved.state().buffer->before_read(queue);
    return moved;
  }
  const bool aligned = reinterpret_cast<std::uintptr_t>(state.data()) % 16 == 0;
  return aligned && state.is_dense() ? tensor : duplicate(tensor, queue);
}

}  // namespace roost
