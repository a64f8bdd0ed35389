#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/segments/run.h"

namespace roost::segments {

class SegmentedGraph;

/// A model that needs the host while it runs, for one choice of inputs and outputs. Thread-safe.
class SegmentedModel {
 public:
  /// The positions are as in Model::lower.
  SegmentedModel(const onnx::Model& model, const Device& device, const ProgramOptions& options,
                 std::span<const int> inputs, std::span<const int> outputs);
  SegmentedModel(const SegmentedModel&) = delete;
  SegmentedModel& operator=(const SegmentedModel&) = delete;
  ~SegmentedModel();

  /// The results are on the device, except for strings, and overwriting the feed leaves them
  /// as they are.
  std::vector<AnyValue> run(std::span<const AnyValue> feed, Run run = {}) const;

 private:
  Setting setting_;
  std::vector<const onnx::PortDef*> inputs_;
  std::vector<std::string> outputs_;
  std::unique_ptr<SegmentedGraph> graph_;
};

}  // namespace roost::segments
