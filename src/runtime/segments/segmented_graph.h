#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "onnx/cut.h"
#include "runtime/segments/segment.h"

namespace roost::segments {

struct HostNodeCache;

/// A graph, a subgraph or a function's body, run as segments and as nodes that the host runs.
///
/// It starts as one segment. Each Cut that lowering raises divides a segment for good, so no list
/// says which inputs of which ops decide, and a branch that is never taken costs nothing.
/// Thread-safe.
class SegmentedGraph {
 public:
  /// Where a value that follows from constants and shapes is computed.
  enum class Place : std::uint8_t { device, host };

  SegmentedGraph(const Setting& setting, const onnx::GraphDef& graph, onnx::Names inputs,
                 const onnx::Names& outputs, const Outline* outer, const onnx::NodeView* call);

  /// `first_output` is the host if the caller is going to read that output.
  Data run(Data arguments, Frame* outer, Run& run, Place first_output = Place::device);

  /// What a name stands for, at the point that the frame has reached.
  Datum value(const std::string& name, Frame& frame, Place place);
  const Setting& setting() const { return setting_; }

 private:
  /// Nodes up to `end` as a segment, or one node on the host.
  struct Stage {
    int end = 0;
    Deciding deciding;
    std::shared_ptr<HostNodeCache> on_host;
    /// Null if the nodes hand nothing on.
    std::unique_ptr<Segment> segment;
  };

  void set_stage(int begin, Stage stage);
  std::shared_ptr<const Stage> stage_at(int begin);
  void run_stage(const Stage& stage, int begin, Frame& frame);
  void run_on_host(const onnx::NodeDef& node, HostNodeCache& cache, Frame& frame);
  void divide(const Stage& stage, int begin, const onnx::Cut& cut);

  const Setting& setting_;
  std::optional<onnx::NodeView> call_;
  Outline outline_;

  std::mutex mutex_;
  int cut_count_ = 0;
  /// By their first node. A run may still be in one that has been replaced.
  std::map<int, std::shared_ptr<const Stage>> stages_;
  std::map<std::pair<std::string, Place>, std::unique_ptr<Segment>> repeated_;
};

}  // namespace roost::segments
