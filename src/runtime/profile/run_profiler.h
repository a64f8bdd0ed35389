#pragma once

#include <string>
#include <string_view>
#include <unordered_map>

#include "onnx/definitions.h"
#include "runtime/program.h"

namespace roost {

/// Profiles a run in segments: each thing that happened, in order, with how often it did.
class RunProfiler {
 public:
  RunProfiler(const Device& device, const ProfileOptions& options)
      : options_(options), profile_{.device = device.name()} {}

  void note_segment(Program& program, std::string_view title, std::span<const Tensor> feed);
  void note_host_node(const onnx::NodeDef& node);
  void note_transfer(const Tensor& tensor, std::string_view name, const Device& to,
                     std::string reason);
  const Profile& profile() const { return profile_; }

 private:
  void note(Profile::Transfer transfer);
  int position() const { return static_cast<int>(profile_.segments.size()); }

  ProfileOptions options_;
  Profile profile_;
  /// What has been met, and where the profile lists it.
  std::unordered_map<const Program*, std::size_t> segments_;
  std::unordered_map<const onnx::NodeDef*, std::size_t> host_nodes_;
  std::unordered_map<std::string, std::size_t> transfers_;
};

}  // namespace roost
