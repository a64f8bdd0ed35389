#include "roost/interop.h"

#include <algorithm>

#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

void check_shareable(DType dtype) {
  if (dtype == DType::string) fail("the memory of strings cannot be shared");
}

void end_loan(Buffer& buffer, const std::shared_ptr<Queue>& peer) noexcept {
  try {
    if (peer != nullptr) buffer.remove_peer(peer);
  } catch (const Error&) {
    // The device is lost or shutting down, so no work is left to wait for.
  }
}

}  // namespace

Tensor wrap(void* data, DType dtype, const Shape& shape, const Device& device,
            WrapOptions options) {
  check_shareable(dtype);
  DeviceState& owner = device.state();
  owner.release_finished();

  Shape strides = options.strides.empty() ? row_major_strides(shape) : std::move(options.strides);
  if (strides.size() != shape.size()) {
    fail("strides {} do not match shape {}", to_string(strides), to_string(shape));
  }
  const Reach reach = reach_of(shape, strides);
  const std::size_t element_size = size_of(dtype);
  if (data == nullptr && reach.count() != 0) {
    fail("cannot wrap a null pointer as shape {}", to_string(shape));
  }
  if (!owner.is_host() && reinterpret_cast<std::uintptr_t>(data) % element_size != 0) {
    fail("address {} is misaligned for {}", data, name_of(dtype));
  }
  const std::size_t byte_offset = static_cast<std::size_t>(-reach.lowest) * element_size;
  const std::span memory(static_cast<std::byte*>(data) - byte_offset,
                         static_cast<std::size_t>(reach.count()) * element_size);
  if (!memory.empty()) owner.check_reachable(memory);
  std::shared_ptr<Queue> peer;
  if (options.stream && !owner.is_host()) peer = owner.queue_for(*options.stream);

  auto state = std::make_shared<TensorState>();
  state->buffer = std::make_shared<Buffer>(owner, memory, std::move(options.deleter));
  state->buffer->mark_borrowed();
  if (options.read_only) state->buffer->mark_read_only();
  if (peer != nullptr) state->buffer->add_peer(std::move(peer));
  state->dtype = dtype;
  state->shape = shape;
  state->strides = std::move(strides);
  state->byte_offset = byte_offset;
  return Tensor(std::move(state));
}

Tensor empty(DType dtype, const Shape& shape, const Device& device) {
  check_shareable(dtype);
  // No earlier work may still use the memory, wherever the caller writes it from.
  BufferPtr buffer =
      device.state().allocate(byte_count(dtype, shape), host_device().state().queue());
  buffer->mark_borrowed();
  return dense_tensor(std::move(buffer), dtype, shape);
}

bool lends_as_copy(const Tensor& tensor) {
  return tensor.state().buffer->read_only() ||
         std::any_of(tensor.strides().begin(), tensor.strides().end(),
                     [](std::int64_t stride) { return stride < 0; });
}

Loan lend(const Tensor& tensor, std::optional<Stream> stream) {
  check_shareable(tensor.dtype());
  const bool copied = lends_as_copy(tensor);
  const Tensor lent = copied ? tensor.copy() : tensor;
  const BufferPtr buffer = lent.state().buffer;
  // The other library cannot see a fault, so this is the last chance to report one.
  if (const StatusPtr status = lent.state().status()) status->check();

  std::shared_ptr<Queue> peer;
  if (stream && !buffer->device().is_host()) {
    peer = buffer->device().queue_for(*stream);
    buffer->add_peer(peer);
  } else {
    buffer->wait();
    buffer->mark_borrowed();
  }
  return {
      .data = {lent.state().data(), [buffer, peer](void* /*data*/) { end_loan(*buffer, peer); }},
      .strides = lent.strides(),
      .copied = copied,
  };
}

}  // namespace roost
