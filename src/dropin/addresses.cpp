#include "dropin/addresses.h"

#include "roost/interop.h"
#include "tensor/device_state.h"
#include "tensor/extraction.h"
#include "tensor/tensor_state.h"

namespace roost::dropin {

void wait_for_stream(const Device& device, Stream stream) {
  if (const EventPtr end = device.state().queue_for(stream)->record()) end->wait();
}

void wait_for(const Tensor& tensor) {
  tensor.state().buffer->wait();
  if (const StatusPtr status = tensor.state().status()) status->check();
}

void overwrite(const std::vector<std::pair<Tensor, Tensor>>& copies) {
  for (const auto& [destination, source] : copies) {
    source.to(destination.device()).copy_into(destination);
  }
  for (const auto& copy : copies) copy.first.state().buffer->wait();
}

std::shared_ptr<void> take_memory(Tensor& tensor, const Device& device) {
  if (tensor.device() != device) {
    if (!device.state().is_host()) return lend(tensor.to(device)).data;
    const HostBytes fetched = extract(tensor);
    return {fetched, fetched.get()};
  }
  // Copies of a tensor share one reference to the buffer, so only a new view can count the others.
  tensor = strided_view(tensor, tensor.shape(), tensor.strides(), 0);
  const TensorState& state = tensor.state();
  const bool is_alone = state.buffer.use_count() == 1 && !tensor.borrowed() && state.is_dense();
  return lend(is_alone ? tensor : tensor.copy()).data;
}

}  // namespace roost::dropin
