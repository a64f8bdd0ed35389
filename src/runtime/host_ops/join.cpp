#include "runtime/host_ops/join.h"

#include "graph/build.h"
#include "graph/polynomial.h"
#include "runtime/host_ops/strings.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost::segments {
namespace {

Shape joined_shape(std::span<const Tensor> parts, int axis, Along along) {
  const Tensor& first = parts.front();
  Shape shape = first.shape();
  std::int64_t length = 0;
  for (const Tensor& part : parts) {
    if (along == Along::existing_axis && part.shape().size() == shape.size()) {
      shape[axis] = part.shape()[axis];
      length = checked_add(length, shape[axis]);
    }
    if (part.shape() != shape || part.dtype() != first.dtype()) {
      fail("cannot join {} {} and {} {}", name_of(first.dtype()), to_string(first.shape()),
           name_of(part.dtype()), to_string(part.shape()));
    }
  }
  if (along == Along::new_axis) {
    shape.insert(shape.begin() + axis, std::ssize(parts));
  } else {
    shape[axis] = length;
  }
  return shape;
}

Tensor join_strings(std::span<const Tensor> parts, std::size_t rows, const Shape& shape) {
  check_room(shape);
  const auto count = static_cast<std::size_t>(element_count(shape));
  std::vector<std::string_view> texts;
  for (std::size_t row = 0; texts.size() < count; ++row) {
    for (const Tensor& part : parts) {
      const std::size_t width = part.size() / rows;
      const std::span own = texts_of(part).subspan(row * width, width);
      texts.insert(texts.end(), own.begin(), own.end());
    }
  }
  return tensor_of(texts, shape);
}

}  // namespace

Tensor join(std::span<const Tensor> parts, std::int64_t given_axis, Along along,
            const HostContext& op) {
  if (parts.empty()) fail("the sequence is empty");
  const DType dtype = parts.front().dtype();
  const int rank = static_cast<int>(parts.front().shape().size());
  const int axis = checked_axis(given_axis, along == Along::new_axis ? rank + 1 : rank);
  const Shape shape = joined_shape(parts, axis, along);
  const std::size_t rows = element_count({shape.begin(), shape.begin() + axis});
  if (dtype == DType::string) return join_strings(parts, rows, shape);
  const std::size_t pitch = byte_count(dtype, {shape.begin() + axis, shape.end()});

  DeviceState& device = op.device().state();
  Queue& queue = device.queue();
  std::vector<Tensor> sources;
  for (const Tensor& part : parts) {
    if (part.size() == 0) continue;
    sources.push_back(kernel_ready(op.on_device(part, "a part to join"), device, queue));
  }
  const BufferPtr buffer = device.allocate(byte_count(dtype, shape), queue);
  std::byte* to = buffer->data();
  std::vector<StatusPtr> statuses;
  for (const Tensor& source : sources) {
    const TensorState& from = source.state();
    const std::size_t width = source.size() * size_of(dtype) / rows;
    from.buffer->before_read(queue);
    if (rows == 1) {
      queue.copy(to, from.data(), width);
    } else {
      queue.copy_rows({to, from.data(), rows, width, pitch, width});
    }
    to += width;
    if (StatusPtr status = from.status()) statuses.push_back(std::move(status));
  }
  const EventPtr done = queue.record();
  for (const Tensor& source : sources) source.state().buffer->after_read(queue, done);
  buffer->after_write(queue, done, Status::merge(statuses));
  return dense_tensor(buffer, dtype, shape);
}

}  // namespace roost::segments
