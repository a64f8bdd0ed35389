#pragma once

#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/model.h"
#include "runtime/segments/computation.h"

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

/// One run of a model in segments. Its launches, and its transfers to and from the host, pass
/// through here for the profile.
class Run {
 public:
  /// A rehearsal is for the dtypes and shapes of the results alone.
  enum class Purpose : std::uint8_t { results, warm_up, profile, rehearsal };

  explicit Run(Purpose purpose) : purpose_(purpose) {}
  /// A run that is profiled, on the Session's device.
  Run(const Device& device, const ProfileOptions& options);

  Purpose purpose() const { return purpose_; }

  std::vector<Tensor> launch(Computation& computation, std::string_view title,
                             std::span<const Tensor> feed);
  /// The tensor on the host, where `reader` needs its elements.
  Tensor read(const Tensor& tensor, std::string_view name, const NodeDef& reader);
  Tensor upload(const Tensor& tensor, std::string_view name, const Device& device);
  void note_host_node(const NodeDef& node);

  /// Each thing that happened, in order, with how often it did.
  const Profile& profile() const { return profile_; }

 private:
  void note_segment(Computation& computation, std::string_view title, std::span<const Tensor> feed);
  void note(Profile::Transfer transfer);
  int position() const { return static_cast<int>(profile_.segments.size()); }

  Purpose purpose_;
  ProfileOptions options_;
  Profile profile_;
  /// What has been met, and where the profile lists it.
  std::unordered_map<const Computation*, std::size_t> segments_;
  std::unordered_map<const NodeDef*, std::size_t> host_nodes_;
  std::unordered_map<std::string, std::size_t> transfers_;
};

}  // namespace roost::onnx
