#pragma once

#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "runtime/segments/crossing.h"
#include "runtime/segments/outline.h"
#include "runtime/segments/run.h"

namespace roost::segments {

/// The live values of one graph in one run.
struct Frame {
  const Outline& outline;
  /// That of the graph around a subgraph.
  Frame* outer;
  Run& run;
  std::unordered_map<std::string_view, Datum> values;
};

/// The names whose elements a segment needs, each with a node that does.
using Deciding = std::map<std::string, const onnx::NodeDef*>;

/// Nodes that are lowered together, and run with no word from the host. Thread-safe.
class Segment {
 public:
  /// Computes `results` from nodes [begin, end) of the graph, and from repeatable ones.
  Segment(const Setting& setting, Device device, const Outline& outline, onnx::Names results,
          int begin, int end, Deciding deciding);

  const onnx::Names& results() const { return results_; }
  bool reads(const std::string& name) const;

  /// Raises a Cut if the nodes turn out not to lower in one piece.
  Data run(Frame& frame);

 private:
  struct Variant;

  Entry enter_from(Frame& frame, const std::string& name, bool deciding) const;
  bool is_deciding(const Outline::Part& part, const std::string& name) const;
  std::shared_ptr<Variant> variant_for(std::vector<Form> forms);
  Values trace(Variant& variant, Graph& graph, const Values& inputs) const;

  const Setting& setting_;
  Device device_;
  onnx::Names results_;
  /// The innermost graph first.
  std::vector<Outline::Part> parts_;
  Deciding deciding_;
  std::string title_;
  bool draws_ = false;

  std::mutex mutex_;
  /// The most recently used first.
  std::list<std::shared_ptr<Variant>> variants_;
};

}  // namespace roost::segments
