#include "backends/cuda/execution/sequence.h"

#include <map>
#include <utility>

namespace roost::cuda {
namespace {

// Fewer are launched as quickly one by one.
constexpr std::size_t kFewestInGraph = 4;

}  // namespace

Sequence::Sequence(std::vector<KernelCall> calls, Shape symbols, Gpu& gpu)
    : calls_(std::move(calls)), symbols_(std::move(symbols)), gpu_(gpu) {
  for (std::size_t i = 0; i < calls_.size(); ++i) {
    if (calls_[i].drifts()) drifting_.push_back(i);
  }
}

void Sequence::Release::operator()(CUgraph graph) const {
  destroy_on(*gpu, [&] { ROOST_CUDA(cuGraphDestroy, graph); });
}

// The driver frees a graph that is in flight only when it ends.
void Sequence::Release::operator()(CUgraphExec graph) const {
  destroy_on(*gpu, [&] { ROOST_CUDA(cuGraphExecDestroy, graph); });
}

bool Sequence::can_overlap() const {
  return gpu_.target().architecture >= 90 && driver().cuGraphAddDependencies_v2 != nullptr;
}

Sequence::Replay Sequence::build(const Launch& launch) {
  CUgraph source = nullptr;
  ROOST_CUDA(cuGraphCreate, &source, 0);
  Replay replay{.source = {source, {&gpu_}}};
  CUgraphEdgeData edge = {};
  edge.from_port = CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC;
  edge.type = CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC;
  CUgraphNode previous = nullptr;
  std::map<int, std::byte*> addresses;
  for (KernelCall& call : calls_) {
    call.update(launch, table());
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

void Sequence::replay(const Launch& launch, CUstream stream) {
  // Taken out while it is patched: after a failure it would no longer agree with the calls.
  Replay replay = replay_ ? std::move(*replay_) : build(launch);
  replay_.reset();
  // A decoder's step moves nothing, and to ask each of its calls would take microseconds.
  bool moved = std::exchange(drifted_, false) || replay.takes_status;
  for (auto& [slot, address] : replay.addresses) {
    moved |= std::exchange(address, launch.slots[slot]) != launch.slots[slot];
  }
  for (std::size_t i = 0; moved && i < calls_.size(); ++i) {
    if (!calls_[i].update(launch, table())) continue;
    const CUDA_KERNEL_NODE_PARAMS parameters = calls_[i].node_parameters();
    ROOST_CUDA(cuGraphExecKernelNodeSetParams, replay.graph.get(), replay.nodes[i], &parameters);
  }
  ROOST_CUDA(cuGraphLaunch, replay.graph.get(), stream);
  replay_ = std::move(replay);
  ++gpu_.counters().graphs_replayed;
}

void Sequence::drift(std::span<const std::int64_t> symbols) {
  symbols_.assign(symbols.begin(), symbols.end());
  for (const std::size_t i : drifting_) drifted_ |= calls_[i].drift(symbols);
}

void Sequence::run(const Launch& launch) {
  if (!calls_.empty() && !calls_.front().table().entries.empty()) {
    if (!table_) table_ = std::make_unique<DriftBuffer>(calls_.front().table(), gpu_, launch.queue);
    table_->write(launch, symbols_);
  }
  auto* const stream = static_cast<CUstream>(launch.queue.handle());
  if (std::exchange(has_run_, true) && calls_.size() >= kFewestInGraph) {
    replay(launch, stream);
  } else {
    for (KernelCall& call : calls_) {
      call.update(launch, table());
      call.launch(stream, can_overlap());
    }
  }
  if (table_) table_->mark_used(launch.queue);
  gpu_.counters().kernels_launched += std::ssize(calls_);
}

}  // namespace roost::cuda
