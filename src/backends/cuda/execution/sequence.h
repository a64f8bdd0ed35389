#pragma once

#include "backends/cuda/execution/drift_buffer.h"
#include "backends/cuda/execution/kernel_call.h"

namespace roost::cuda {

/// Kernel calls that run in order. The first run launches them one by one. If there is a second,
/// they become a CUDA graph, and later runs patch only the nodes whose addresses have changed.
/// Calls need the GPU's context to be current.
class Sequence {
 public:
  Sequence(std::vector<KernelCall> calls, Shape symbols, Gpu& gpu);

  void drift(std::span<const std::int64_t> symbols);
  void run(const Launch& launch);

 private:
  struct Release {
    const Gpu* gpu;
    void operator()(CUgraph graph) const;
    void operator()(CUgraphExec graph) const;
  };
  struct Replay {
    /// Nodes are patched by the handles that they have in the source graph.
    std::unique_ptr<CUgraph_st, Release> source;
    std::vector<CUgraphNode> nodes;
    std::unique_ptr<CUgraphExec_st, Release> graph;
    /// By slot, those that its nodes hold.
    std::vector<std::pair<int, std::byte*>> addresses;
    bool takes_status = false;
  };

  bool can_overlap() const;
  std::byte* table() const { return table_ ? table_->data() : nullptr; }
  Replay build(const Launch& launch);
  void replay(const Launch& launch, CUstream stream);

  std::vector<KernelCall> calls_;
  Shape symbols_;
  Gpu& gpu_;
  /// Null if nothing drifts.
  std::unique_ptr<DriftBuffer> table_;
  /// The calls that follow drifting symbols, and whether one has changed since the last replay.
  std::vector<std::size_t> drifting_;
  bool drifted_ = false;
  bool has_run_ = false;
  std::optional<Replay> replay_;
};

}  // namespace roost::cuda
