#include "runtime/growing.h"

#include <algorithm>

#include "tensor/device_state.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

// If the tensor is the start of a longer row-major one, how many elements lie between its rows:
// a row is all that one position on the axes before `axis` holds. 0 for one row; else kScattered.
constexpr std::int64_t kScattered = -1;
std::int64_t pitch_of(const TensorState& tensor, int axis) {
  std::int64_t expected = 1;
  std::int64_t pitch = 0;
  for (int i = static_cast<int>(tensor.shape.size()); i-- > 0;) {
    if (tensor.shape[i] == 1) continue;
    if (i < axis && pitch == 0 && tensor.strides[i] >= expected)
      expected = pitch = tensor.strides[i];
    if (tensor.strides[i] != expected) return kScattered;
    expected *= tensor.shape[i];
  }
  return pitch;
}

}  // namespace

BufferPtr buffer_to_extend(const Tensor& past, const Extension& extension, DeviceState& device,
                           Queue& queue) {
  const int axis = extension.axis;
  std::int64_t rows = 1;
  std::int64_t cell = 1;
  for (int i = 0; i < std::ssize(extension.room); ++i) {
    if (i != axis) (i < axis ? rows : cell) *= extension.room[i];
  }
  const std::int64_t length = past.shape()[axis];
  const std::int64_t pitch = extension.room[axis] * cell;
  const std::size_t element = size_of(past.dtype());
  const std::size_t bytes = rows * pitch * element;

  const TensorState& state = past.state();
  const bool is_here = &state.buffer->device() == &device;
  const std::int64_t own_pitch = is_here ? pitch_of(state, axis) : kScattered;
  if (extension.may_claim && own_pitch == (rows == 1 ? 0 : pitch) && state.byte_offset == 0 &&
      state.buffer->size() == bytes && !state.buffer->borrowed() &&
      state.buffer->claim_tail(length, extension.new_length)) {
    state.buffer->before_read(queue);
    return state.buffer;
  }

  const Tensor source = own_pitch != kScattered ? past : kernel_ready(past, device, queue);
  Buffer& from = *source.state().buffer;
  BufferPtr buffer = device.allocate(bytes, queue);
  buffer->mark_read_only();  // Later tensors will share it.
  buffer->mark_filled(extension.new_length);
  const std::int64_t width = length * cell;
  from.before_read(queue);
  queue.copy_rows({buffer->data(), source.state().data(), static_cast<std::size_t>(rows),
                   width * element, pitch * element, std::max(own_pitch, width) * element});
  const EventPtr copied = queue.record();
  from.after_read(queue, copied);
  buffer->after_write(queue, copied);
  return buffer;
}

}  // namespace roost
