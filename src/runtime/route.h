#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <span>
#include <vector>

#include "runtime/feed.h"
#include "runtime/segments/segmented_model.h"

namespace roost {

/// How a model runs, for one choice of outputs and of overridden initializers: as one Program, or,
/// from the first feed that shows that it needs the host, in segments. Thread-safe.
class Route {
 public:
  Route(const onnx::Model& model, const Device& device, const ProgramOptions& options,
        const FeedChecker& feeds, const std::vector<int>& overrides, std::vector<int> outputs);

  std::vector<Tensor> run(std::span<const Tensor> feed);
  std::vector<AnyValue> run(std::span<const AnyValue> feed);
  void warm_up(std::span<const AnyValue> feed);
  Profile profile(std::span<const AnyValue> feed, const ProfileOptions& options);

 private:
  /// Whether the one Program could do it.
  template <class Action>
  bool try_whole(const Action& action);
  const segments::SegmentedModel& segments();

  onnx::Model model_;
  Device device_;
  ProgramOptions options_;
  std::vector<int> inputs_;
  std::vector<int> outputs_;
  Program whole_;
  std::atomic<bool> needs_host_;
  std::once_flag segmenting_;
  std::unique_ptr<segments::SegmentedModel> segments_;
};

/// Lowers the whole model, from the inputs to the outputs at these positions.
Tracer model_tracer(const onnx::Model& model, std::vector<int> inputs, std::vector<int> outputs);

}  // namespace roost
