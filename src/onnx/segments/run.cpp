#include "onnx/segments/run.h"

#include "onnx/definitions.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

std::size_t bytes_in(const Tensor& tensor) { return tensor.size() * size_of(tensor.dtype()); }

std::string indented(std::string_view text) {
  std::string result;
  for (const char letter : text) {
    const bool starts_line = result.empty() || result.back() == '\n';
    if (starts_line && letter == '\n') continue;
    if (starts_line) result += "    ";
    result += letter;
  }
  return result;
}

}  // namespace

std::vector<Tensor> Run::launch(Computation& computation, std::string_view title,
                                std::span<const Tensor> feed) {
  if (purpose_ == Purpose::results) return computation.run(feed);
  if (purpose_ == Purpose::warm_up && !numbers_.contains(&computation)) computation.warm_up(feed);
  std::vector<Tensor> results = computation.run(feed);
  const auto [number, is_new] = numbers_.emplace(&computation, numbers_.size() + 1);
  if (purpose_ == Purpose::explain) {
    Event& event = note(fmt::format("Segment {}: {}", number->second, title));
    if (is_new) event.details = indented(computation.explain(feed));
  }
  return results;
}

Tensor Run::read(const Tensor& tensor, std::string_view name, const NodeDef& reader) {
  if (purpose_ == Purpose::explain) {
    note(fmt::format("{} \"{}\": {} bytes, because {} needs its elements",
                     tensor.device().state().is_host() ? "Read" : "ToHost", name, bytes_in(tensor),
                     reader.label()));
  }
  return tensor.to(host_device());
}

Tensor Run::upload(const Tensor& tensor, std::string_view name, const Device& device) {
  if (purpose_ == Purpose::explain) {
    note(fmt::format("{} \"{}\": {} bytes, because it was on {}",
                     device.state().is_host() ? "ToHost" : "ToDevice", name, bytes_in(tensor),
                     tensor.device().name()));
  }
  return tensor.to(device);
}

void Run::note_host_node(const NodeDef& node) {
  if (purpose_ == Purpose::explain) note(fmt::format("The host runs {}", node.label()));
}

Run::Event& Run::note(const std::string& heading) {
  const auto [position, is_new] = positions_.emplace(heading, events_.size());
  if (is_new) events_.push_back({heading});
  Event& event = events_[position->second];
  ++event.count;
  return event;
}

std::string Run::explanation() const {
  std::string text = "The model runs in segments. For this feed:\n";
  for (const Event& event : events_) {
    text +=
        fmt::format("\n{}{}\n{}", event.heading,
                    event.count == 1 ? "" : fmt::format(" ({} times)", event.count), event.details);
  }
  return text;
}

}  // namespace roost::onnx
