#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "onnx/definitions.h"
#include "onnx/model.h"
#include "runtime/profile/run_profiler.h"

namespace roost::segments {

/// What all segments and all runs of a model share.
struct Setting {
  onnx::Model model;
  Device device;
  ProgramOptions options;
  std::uint64_t entropy = 0;
  mutable std::atomic<std::uint64_t> draws = 0;
};

/// One run of a model in segments. Its launches and its transfers pass through here.
struct Run {
  std::vector<Tensor> launch(Program& program, std::string_view title,
                             std::span<const Tensor> feed);
  /// The tensor on the host, where `reader` needs its elements.
  Tensor read(const Tensor& tensor, std::string_view name, const onnx::NodeDef& reader) const;
  Tensor upload(const Tensor& tensor, std::string_view name, const Device& device) const;

  /// If set, it is given each Program and its feed before their first launch.
  std::function<void(Program&, std::span<const Tensor>)> prepare;
  RunProfiler* profiler = nullptr;
  /// Only the dtypes and shapes of its results count.
  bool is_rehearsal = false;
  std::unordered_set<const Program*> prepared;
};

}  // namespace roost::segments
