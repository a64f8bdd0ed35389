#pragma once

#include "backends/cuda/execution/kernel_call.h"

namespace roost::cuda {

/// Kernel calls that run in order. The first run launches them one by one. If there is a second,
/// they become a CUDA graph, and later runs patch only the nodes whose addresses have changed.
/// Calls need the GPU's context to be current.
class Sequence {
 public:
  Sequence(std::vector<KernelCall> calls, Gpu& gpu) : calls_(std::move(calls)), gpu_(gpu) {}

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
  };

  bool can_overlap() const;
  Replay build(const Launch& launch);
  void replay(const Launch& launch, CUstream stream);

  std::vector<KernelCall> calls_;
  Gpu& gpu_;
  bool has_run_ = false;
  std::optional<Replay> replay_;
};

}  // namespace roost::cuda
