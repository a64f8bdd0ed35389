#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "onnx/node_view.h"
#include "runtime/segments/segmented_graph.h"

namespace roost::segments {

/// What a node that the host runs keeps from one run to the next.
struct HostNodeCache {
  std::mutex mutex;
  std::map<const onnx::GraphDef*, SegmentedGraph> subgraphs;
  std::map<std::string, std::optional<Program>> programs;
  std::shared_ptr<const void> prepared;
};

/// A node as the host sees it, with values in place of a graph's promises. Whatever is missing or
/// of the wrong kind raises an Error.
class HostContext : public onnx::NodeView {
 public:
  HostContext(const onnx::NodeDef& node, SegmentedGraph& graph, HostNodeCache& cache, Frame& frame);

  const Device& device() const;

  int input_count() const { return static_cast<int>(node().inputs.size()); }
  /// False too where it names a parameter that the call of its function leaves out.
  bool has_input(int index) const;
  Datum input(int index) const;
  Tensor tensor(int index) const;
  Sequence sequence(int index) const;

  /// The tensor on the device. Strings stay where they are.
  Tensor on_device(const Tensor& tensor, std::string_view name) const;

  // These bring elements to the host, which waits for the device.

  Tensor read(int index) const;
  /// An input that holds one integer or bool.
  std::int64_t read_integer(int index) const;
  std::int64_t read_integer(const Datum& datum, std::string_view name) const;

  /// Runs a subgraph, or the body of the function that the node calls.
  Data run(const onnx::GraphDef& graph, Data arguments) const;
  /// The same, for a caller that is going to read the first output.
  Data run_deciding(const onnx::GraphDef& graph, Data arguments) const;
  /// Runs a subgraph that was not due to run, for the dtypes and shapes of its results. Gives
  /// nothing if it cannot be run.
  std::optional<Data> rehearse(const onnx::GraphDef& graph, const Data& arguments) const;
  bool is_rehearsal() const;
  /// Runs a computation on the device. Its plans are kept under the name.
  std::vector<Tensor> compute(const std::string& name, const std::vector<Tensor>& operands,
                              Tracer tracer) const;
  /// Lowers this node by itself, and runs it on the CPU. Absent operands are inputs left out.
  std::vector<Tensor> compute_node(const std::vector<std::optional<Tensor>>& operands) const;

  /// What `make` gave the first time that the node ran, such as a table of its attributes.
  template <class Make>
  const auto& prepared(const Make& make) const {
    using Prepared = decltype(make());
    const std::lock_guard lock(cache_.mutex);
    if (cache_.prepared == nullptr) cache_.prepared.reset(new Prepared(make()));
    return *static_cast<const Prepared*>(cache_.prepared.get());
  }

 private:
  Tensor read(const Datum& datum, std::string_view name) const;
  bool names_input(int index) const {
    return index < input_count() && !node().inputs[index].empty();
  }
  const std::string& name_of_input(int index) const;
  std::vector<Tensor> compute_on(const Device& device, const std::string& name,
                                 const std::vector<Tensor>& operands, Tracer tracer) const;
  SegmentedGraph& segmented(const onnx::GraphDef& graph) const;

  SegmentedGraph& graph_;
  HostNodeCache& cache_;
  Frame& frame_;
};

}  // namespace roost::segments
