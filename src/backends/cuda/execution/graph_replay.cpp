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

GraphReplay::GraphReplay(std::shared_ptr<const CallForms> forms, Shape symbols, Gpu& gpu)
    : symbols_(std::move(symbols)), gpu_(gpu), calls_(std::move(forms), symbols_) {}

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
  for (std::size_t call = 0; call < calls_.size(); ++call) {
    calls_.update(call, launch, side_);
    const CUDA_KERNEL_NODE_PARAMS parameters = calls_.node_parameters(call);
    const bool overlaps = previous != nullptr && can_overlap();
    CUgraphNode node = nullptr;
    ROOST_CUDA(cuGraphAddKernelNode, &node, source, &previous,
               previous == nullptr || overlaps ? 0 : 1, &parameters);
    if (overlaps) ROOST_CUDA(cuGraphAddDependencies_v2, source, &previous, &node, &edge, 1);
    replay.nodes.push_back(previous = node);
  }
  std::map<int, std::byte*> addresses;
  for (const auto& [word, slot] : calls_.forms().moving) {
    if (slot >= 0) addresses.emplace(slot, launch.slots[slot]);
    if (slot == Pointer::kStatus) replay.takes_status = true;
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
    if (!calls_.update(i, launch, side_)) continue;
    const CUDA_KERNEL_NODE_PARAMS parameters = calls_.node_parameters(i);
    ROOST_CUDA(cuGraphExecKernelNodeSetParams, replay.graph.get(), replay.nodes[i], &parameters);
  }
  ROOST_CUDA(cuGraphLaunch, replay.graph.get(), stream);
  replay_ = std::move(replay);
  ++gpu_.counters().graphs_replayed;
}

void GraphReplay::advance(std::span<const std::int64_t> symbols) {
  symbols_.assign(symbols.begin(), symbols.end());
  is_stale_ |= calls_.advance(symbols);
}

void GraphReplay::run(const Launch& launch) {
  const ContextScope scope(gpu_);
  if (const DecodeTable* table = calls_.forms().table) {
    if (!table_) table_ = std::make_unique<DecodeBuffer>(*table, gpu_, launch.queue);
    table_->write(launch, symbols_);
    side_.table = table_->data();
  }
  if (calls_.forms().needs_workspace) {
    std::byte* const workspace = static_cast<StreamQueue&>(launch.queue).workspace();
    is_stale_ |= std::exchange(side_.workspace, workspace) != workspace;
  }
  auto* const stream = static_cast<CUstream>(launch.queue.handle());
  if (std::exchange(has_run_, true) && calls_.size() >= kFewestInGraph) {
    replay(launch, stream);
  } else {
    for (std::size_t call = 0; call < calls_.size(); ++call) {
      calls_.update(call, launch, side_);
      calls_.launch(call, stream, can_overlap());
    }
  }
  if (table_) table_->mark_used(launch.queue);
  gpu_.counters().kernels_launched += std::ssize(calls_);
}

std::vector<double> GraphReplay::time(const Launch& launch) {
  const ContextScope scope(gpu_);
  return time_kernels({calls_.forms().plan, calls_.forms().kernels, symbols_}, gpu_, launch);
}

}  // namespace roost::cuda
