#include "runtime/segments/run.h"

#include "tensor/device_state.h"

namespace roost::segments {

std::vector<Tensor> Run::launch(Program& program, std::string_view title,
                                std::span<const Tensor> feed) {
  if (prepare && !prepared.contains(&program)) {
    prepare(program, feed);
    prepared.insert(&program);
  }
  if (profiler != nullptr) profiler->note_segment(program, title, feed);
  return program.run(feed);
}

Tensor Run::read(const Tensor& tensor, std::string_view name, const onnx::NodeDef& reader) const {
  if (profiler != nullptr) {
    profiler->note_transfer(tensor, name, host_device(), reader.label() + " needs its elements");
  }
  return tensor.to(host_device());
}

Tensor Run::upload(const Tensor& tensor, std::string_view name, const Device& device) const {
  if (profiler != nullptr) {
    profiler->note_transfer(tensor, name, device, "it was on " + tensor.device().name());
  }
  return tensor.to(device);
}

}  // namespace roost::segments
