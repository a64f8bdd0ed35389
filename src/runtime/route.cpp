#include "runtime/route.h"

#include "onnx/cut.h"

namespace roost {
namespace {

std::vector<Tensor> tensors_of(std::span<const AnyValue> values) {
  std::vector<Tensor> tensors;
  tensors.reserve(values.size());
  for (const AnyValue& value : values) tensors.push_back(std::get<Tensor>(value));
  return tensors;
}

}  // namespace

Tracer model_tracer(const onnx::Model& model, std::vector<int> inputs, std::vector<int> outputs) {
  return [model, inputs = std::move(inputs), outputs = std::move(outputs)](Graph& graph,
                                                                           const Values& values) {
    std::vector<std::optional<Value>> placed(model.inputs().size() +
                                             model.overridable_inputs().size());
    for (std::size_t i = 0; i < values.size(); ++i) placed[inputs[i]] = values[i];
    return model.lower(graph, placed, outputs);
  };
}

Route::Route(const onnx::Model& model, const Device& device, const ProgramOptions& options,
             const FeedChecker& feeds, const std::vector<int>& overrides, std::vector<int> outputs)
    : model_(model),
      device_(device),
      options_(options),
      inputs_(feeds.positions(overrides)),
      outputs_(std::move(outputs)),
      whole_(device, options, feeds.program_inputs(overrides),
             model_tracer(model, inputs_, outputs_)),
      needs_host_(!feeds.takes_only_numeric_tensors()) {}

template <class Action>
bool Route::try_whole(const Action& action) {
  if (needs_host_.load(std::memory_order_relaxed)) return false;
  try {
    action();
    return true;
  } catch (const onnx::Cut&) {
    needs_host_ = true;
    return false;
  }
}

const segments::SegmentedModel& Route::segments() {
  std::call_once(segmenting_, [&] {
    segments_ =
        std::make_unique<segments::SegmentedModel>(model_, device_, options_, inputs_, outputs_);
  });
  return *segments_;
}

std::vector<Tensor> Route::run(std::span<const Tensor> feed) {
  std::vector<Tensor> results;
  if (try_whole([&] { results = whole_.run(feed); })) return results;
  return only_tensors(run(std::vector<AnyValue>(feed.begin(), feed.end())));
}

std::vector<AnyValue> Route::run(std::span<const AnyValue> feed) {
  std::vector<Tensor> results;
  if (try_whole([&] { results = whole_.run(tensors_of(feed)); })) {
    return {results.begin(), results.end()};
  }
  return segments().run(feed);
}

void Route::warm_up(std::span<const AnyValue> feed) {
  if (try_whole([&] { whole_.warm_up(tensors_of(feed)); })) return;
  segments().run(feed, {.prepare = &Program::warm_up});
}

Profile Route::profile(std::span<const AnyValue> feed, const ProfileOptions& options) {
  Profile profile;
  if (try_whole([&] { profile = whole_.profile(tensors_of(feed), options); })) return profile;
  RunProfiler profiler(device_, options);
  segments().run(feed, {.profiler = &profiler});
  return profiler.profile();
}

}  // namespace roost
