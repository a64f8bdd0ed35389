#pragma once

#include "backends/cuda/execution/decode_buffer.h"
#include "backends/cuda/execution/kernel_calls.h"
#include "backends/gpu/platform.h"

namespace roost::cuda {

/// The first run launches the kernels one by one. If there is a second, they become a CUDA graph,
/// and later runs patch only the nodes whose addresses have changed.
class GraphReplay final : public Replay {
 public:
  GraphReplay(std::shared_ptr<const CallForms> forms, Shape symbols, Gpu& gpu);

  void advance(std::span<const std::int64_t> symbols) override;
  void run(const Launch& launch) override;
  std::vector<double> time(const Launch& launch) override;

 private:
  struct Release {
    const Gpu* gpu;
    void operator()(CUgraph graph) const;
    void operator()(CUgraphExec graph) const;
  };
  struct CudaGraph {
    /// Nodes are patched by the handles that they have in the source graph.
    std::unique_ptr<CUgraph_st, Release> source;
    std::vector<CUgraphNode> nodes;
    std::unique_ptr<CUgraphExec_st, Release> graph;
    /// By slot, those that its nodes hold.
    std::vector<std::pair<int, std::byte*>> addresses;
    bool takes_status = false;
  };

  bool can_overlap() const;
  CudaGraph build(const Launch& launch);
  void replay(const Launch& launch, CUstream stream);

  Shape symbols_;
  Gpu& gpu_;
  KernelCalls calls_;
  /// Null if the plan has no decode symbols.
  std::unique_ptr<DecodeBuffer> table_;
  SideAddresses side_;
  /// Whether some call has changed since the last replay.
  bool is_stale_ = false;
  bool has_run_ = false;
  std::optional<CudaGraph> replay_;
};

}  // namespace roost::cuda
