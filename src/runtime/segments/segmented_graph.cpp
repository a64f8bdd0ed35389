#include "runtime/segments/segmented_graph.h"

#include <algorithm>

#include "onnx/limits.h"
#include "runtime/host_ops/host_ops.h"
#include "tensor/device_state.h"

namespace roost::segments {
namespace {

// A cut costs as much as the stage that it divides. So a graph with many cuts is divided into
// short stages ahead of them, which keeps the whole cost linear.
constexpr int kFewCuts = 64;
constexpr int kShortStage = 128;

}  // namespace

SegmentedGraph::SegmentedGraph(const Setting& setting, const onnx::GraphDef& graph,
                               onnx::Names inputs, const onnx::Names& outputs, const Outline* outer,
                               const onnx::NodeView* call)
    : setting_(setting),
      call_(call != nullptr ? std::optional(*call) : std::nullopt),
      outline_(graph, std::move(inputs), outputs, outer, call_ ? &*call_ : nullptr) {
  if (outline_.size() > 0) set_stage(0, {outline_.size()});
}

void SegmentedGraph::set_stage(int begin, Stage stage) {
  while (cut_count_ > kFewCuts && stage.end - begin > kShortStage) {
    const int tail = stage.end - std::min(kShortStage, stage.end - begin - kShortStage);
    set_stage(tail, {std::exchange(stage.end, tail)});
  }
  if (onnx::Names results = outline_.results_of(begin, stage.end);
      !stage.on_host && !results.empty()) {
    stage.segment = std::make_unique<Segment>(setting_, setting_.device, outline_,
                                              std::move(results), begin, stage.end, stage.deciding);
  }
  stages_[begin] = std::make_shared<const Stage>(std::move(stage));
}

std::shared_ptr<const SegmentedGraph::Stage> SegmentedGraph::stage_at(int begin) {
  const std::lock_guard lock(mutex_);
  return stages_.at(begin);
}

Data SegmentedGraph::run(Data arguments, Frame* outer, Run& run, Place first_output) {
  Frame frame{outline_, outer, run};
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    frame.values.emplace(outline_.inputs().at(i), std::move(arguments[i]));
  }
  for (int begin = 0; begin < outline_.size();) {
    const std::shared_ptr<const Stage> stage = stage_at(begin);
    try {
      run_stage(*stage, begin, frame);
    } catch (const onnx::Cut& cut) {
      divide(*stage, begin, cut);
      continue;
    }
    begin = stage->end;
    std::erase_if(frame.values,
                  [&](const auto& entry) { return !outline_.lives_at(entry.first, begin); });
  }
  Data results;
  for (const std::string& name : outline_.outputs()) {
    results.push_back(value(name, frame, results.empty() ? first_output : Place::device));
  }
  return results;
}

void SegmentedGraph::run_stage(const Stage& stage, int begin, Frame& frame) {
  if (stage.on_host) run_on_host(*outline_.nodes()[begin], *stage.on_host, frame);
  if (stage.segment == nullptr) return;
  Data results = stage.segment->run(frame);
  for (std::size_t i = 0; i < results.size(); ++i) {
    frame.values.emplace(outline_.lasting(stage.segment->results()[i]), std::move(results[i]));
  }
}

void SegmentedGraph::run_on_host(const onnx::NodeDef& node, HostNodeCache& cache,
                                 Frame& frame) try {
  if (frame.run.profiler != nullptr) frame.run.profiler->note_host_node(node);
  HostContext op(node, *this, cache, frame);
  Data results = run_host_op(op);
  for (std::size_t i = 0; i < node.outputs.size(); ++i) {
    if (node.outputs[i].empty()) continue;
    if (i >= results.size()) {
      fail("it lists {} outputs, but gives {}", node.outputs.size(), results.size());
    }
    if (const Tensor* result = results[i].tensor())
      onnx::check_result_rank(std::ssize(result->shape()));
    frame.values.emplace(node.outputs[i], std::move(results[i]));
  }
} catch (const Error& error) {
  fail("{}: {}", node.label(), error.what());
}

void SegmentedGraph::divide(const Stage& stage, int begin, const onnx::Cut& cut) {
  const std::lock_guard lock(mutex_);
  if (stages_.at(begin).get() != &stage) return;  // Another thread has.
  const auto first = outline_.nodes().begin();
  const int at = static_cast<int>(std::find(first + begin, first + stage.end, cut.node) - first);
  if (at == stage.end) fail("{}: it cannot take these inputs", cut.node->label());

  ++cut_count_;
  if (cut.deciding.empty()) {
    if (at > begin) set_stage(begin, {at, stage.deciding});
    if (at + 1 < stage.end) set_stage(at + 1, {stage.end, stage.deciding});
    set_stage(at, {at + 1, {}, std::make_shared<HostNodeCache>()});
    return;
  }
  Deciding deciding = stage.deciding;
  const bool is_new = deciding.emplace(cut.deciding, cut.node).second;
  const bool is_at_hand = stage.segment->reads(cut.deciding);
  if (!is_new || (!is_at_hand && at == begin)) {
    fail("{}: its input \"{}\" cannot be decided", cut.node->label(), cut.deciding);
  }
  if (!is_at_hand) set_stage(begin, {at, stage.deciding});
  set_stage(is_at_hand ? begin : at, {stage.end, std::move(deciding)});
}

Datum SegmentedGraph::value(const std::string& name, Frame& frame, Place place) {
  if (name.empty()) return {};
  if (!outline_.is_repeatable(name)) {
    const Frame* owner = &frame;
    while (!owner->outline.defines(name)) owner = owner->outer;
    const auto found = owner->values.find(name);
    if (found != owner->values.end()) return found->second;
    return {owner->outline.graph().initializers.at(name).load()};
  }
  std::unique_lock lock(mutex_);
  std::unique_ptr<Segment>& segment = repeated_[{name, place}];
  if (segment == nullptr) {
    segment = std::make_unique<Segment>(
        setting_, place == Place::host ? host_device() : setting_.device, outline_,
        onnx::Names{name}, outline_.size(), outline_.size(), Deciding());
  }
  lock.unlock();
  return segment->run(frame).front();
}

}  // namespace roost::segments
