#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/model.h"
#include "onnx/segments/computation.h"

namespace roost::onnx {

struct NodeDef;

/// What all segments and all runs of a model share.
struct Setting {
  Model model;
  Device device;
  Compiler compiler;
  std::uint64_t entropy = 0;
  mutable std::atomic<std::uint64_t> draws = 0;
};

/// One run of a model in segments. All that the device does for it, and all that the host reads,
/// passes through here, so an explanation cannot leave anything out.
class Run {
 public:
  enum class Purpose : std::uint8_t { results, warm_up, explain };

  explicit Run(Purpose purpose) : purpose_(purpose) {}

  std::vector<Tensor> launch(Computation& computation, std::string_view title,
                             std::span<const Tensor> feed);
  /// The tensor on the host, where `reader` needs its elements.
  Tensor read(const Tensor& tensor, std::string_view name, const NodeDef& reader);
  Tensor upload(const Tensor& tensor, std::string_view name, const Device& device);
  void note_host_node(const NodeDef& node);

  /// Each thing that happened, in order, with how often it did.
  std::string explanation() const;

 private:
  struct Event {
    std::string heading;
    std::string details;
    std::int64_t count = 0;
  };

  Event& note(const std::string& heading);

  Purpose purpose_;
  std::unordered_map<const Computation*, int> numbers_;
  std::unordered_map<std::string, std::size_t> positions_;
  std::vector<Event> events_;
};

}  // namespace roost::onnx
