#include "backends/cuda/execution/graph_replay.h"

#include <map>
#include <utility>

#include "backends/cuda/device/stream_queue.h"
#include "backends/cuda/execution/step_timer.h"

namespace roost::cuda {
namespace {

// Fewer are launched as quickly one by one.
constexpr std::size_t kFewestInGraph = 4;

}  // namespace

GraphReplay::GraphReplay(BoundKernels bound, Gpu& gpu) : bound_(std::move(bound)), gpu_(gpu) {
  const ContextScope scope(gpu_);
  calls_.reserve(bound_.kernels.size());
  for (const LoadedKernel& one : bound_.kernels) {
    if (calls_.emplace_back(one, bound_.symbols, bound_.plan.weights).changes())
      changing_.push_back(calls_.size() - 1);
    for (const Pointer& pointer : one.kernel.pointers)
      needs_workspace_ |= pointer.slot == Pointer::kWorkspace;
  }
}

void GraphReplay::Release::operator()(CUgraph graph) const {
  destroy_on(*gpu, [&] { ROOST_CUDA(cuGraphDestroy, graph); });
}

// The driver frees a graph that is in flight only when it ends.
void GraphReplay::Release::operator()(CUgraphExec graph) const {
  destroy_on(*gpu, [&] { ROOST_CUDA(cuGraphExecDestroy, graph); });
}

bool GraphReplay::can_overlap() const {
  return gpu_.model().target.dependent_launch && driver().cuGraphAddDependencies_v2 != nullptr;
}

GraphReplay::CudaGraph GraphReplay::build(const Launch& launch) {
  CUgraph source = nullptr;
  ROOST_CUDA(cuGraphCreate, &source, 0);
  CudaGraph replay{.source = {source, {&gpu_}}};
  CUgraphEdgeData edge = {};
  edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  CUgraphNode previous = nullptr;
  std::map<int, std::byte*> addresses;
  for (KernelCall& call : calls_) {
    call.update(launch, side_);
    for (const int slot : call.moving_slots()) {
      if (slot >= 0) addresses.emplace(slot, launch.slots[slot]);
      if (slot == Pointer::kStatus) replay.takes_status = true;
    }
    const CUDA_KERNEL_NODE_PARAMS parameters = call.node_parameters();
    const bool overlaps = previous != nullptr && can_overlap();
    CUgraphNode node = nullptr;
    ROOST_CUDA(cuGraphAddKernelNode, &node, source, &previous,
               previous == nullptr || overlaps ? 0 : 1, &parameters);
    if (overlaps) ROOST_CUDA(cuGraphAddDependencies_v2, source, &previous, &node, &edge, 1);
    replay.nodes.push_back(previous = node);
  }
  replay.addresses.assign(addresses.begin(), addresses.end());
  CUgraphExec graph = nullptr;
  ROOST_CUDA(cuGraphInstantiateWithFlags, &graph, source, 0);
  replay.graph = {graph, {&gpu_}};
  return replay;
}

void GraphReplay::replay(const Launch& launch, CUstream stream) {
  // Taken out while it is patched: after a failure it would no longer agree with the calls.
  CudaGraph replay = replay_ ? std::move(*replay_) : build(launch);
  replay_.reset();
  // A decoder's step moves nothing, and to ask each of its calls would take microseconds.
  bool moved = std::exchange(is_stale_, false) || replay.takes_status;
  for (auto& [slot, address] : replay.addresses) {
    moved |= std::exchange(address, launch.slots[slot]) != launch.slots[slot];
  }
  for (std::size_t i = 0; moved && i < calls_.size(); ++i) {
    if (!calls_[i].update(launch, side_)) continue;
    const CUDA_KERNEL_NODE_PARAMS parameters = calls_[i].node_parameters();
    ROOST_CUDA(cuGraphExecKernelNodeSetParams, replay.graph.get(), replay.nodes[i], &parameters);
  }
  ROOST_CUDA(cuGraphLaunch, replay.graph.get(), stream);
  replay_ = std::move(replay);
  ++gpu_.counters().graphs_replayed;
}

void GraphReplay::advance(std::span<const std::int64_t> symbols) {
  const ContextScope scope(gpu_);
  bound_.symbols.assign(symbols.begin(), symbols.end());
  for (const std::size_t i : changing_) is_stale_ |= calls_[i].advance(symbols);
}

void GraphReplay::run(const Launch& launch) {
  const ContextScope scope(gpu_);
  if (!calls_.empty() && !calls_.front().table().entries.empty()) {
    if (!table_)
      table_ = std::make_unique<DecodeBuffer>(calls_.front().table(), gpu_, launch.queue);
    table_->write(launch, bound_.symbols);
    side_.table = table_->data();
  }
  if (needs_workspace_) {
    std::byte* const workspace = static_cast<StreamQueue&>(launch.queue).workspace();
    is_stale_ |= std::exchange(side_.workspace, workspace) != workspace;
  }
  auto* const stream = static_cast<CUstream>(launch.queue.handle());
  if (std::exchange(has_run_, true) && calls_.size() >= kFewestInGraph) {
    replay(launch, stream);
  } else {
    for (KernelCall& call : calls_) {
      call.update(launch, side_);
      call.launch(stream, can_overlap());
    }
  }
  if (table_) table_->mark_used(launch.queue);
  gpu_.counters().kernels_launched += std::ssize(calls_);
}

std::vector<double> GraphReplay::time(const Launch& launch) {
  const ContextScope scope(gpu_);
  return time_kernels(bound_, gpu_, launch);
}

}  // namespace roost::cuda
