#include <algorithm>

#include "graph/build.h"
#include "runtime/session_state.h"
#include "tensor/fail.h"

namespace roost {
namespace {

constexpr std::size_t kMostPrograms = 32;

template <class Source>
std::shared_ptr<Session::State> open(const Source& source, const SessionOptions& options) {
  if (options.threads < 0) fail("threads must be positive, not {}", options.threads);
  onnx::Model model = onnx::Model::read(source);
  return std::make_shared<Session::State>(
      std::move(model), device(options.device),
      ProgramOptions{.precision = options.precision, .threads = options.threads, .is_model = true});
}

}  // namespace

Session::State::State(onnx::Model model, Device device, const ProgramOptions& options)
    : model_(std::move(model)), device_(std::move(device)), options_(options), feeds_(model_) {}

std::vector<int> Session::State::output_positions(const std::vector<std::string>& names) const {
  const std::vector<ValueInfo>& outputs = model_.outputs();
  if (names.empty()) return axis_range(0, static_cast<int>(outputs.size()));
  std::vector<int> positions;
  for (const std::string& name : names) {
    const auto found = std::find_if(outputs.begin(), outputs.end(),
                                    [&](const ValueInfo& output) { return output.name == name; });
    if (found == outputs.end()) {
      fail("unknown output \"{}\": the model's outputs are {}", name, quoted_names(outputs));
    }
    positions.push_back(static_cast<int>(found - outputs.begin()));
  }
  return positions;
}

Tracer Session::State::tracer(const std::vector<int>& overrides, std::vector<int> outputs) const {
  return [model = model_, count = feeds_.input_count(), positions = feeds_.positions(overrides),
          outputs = std::move(outputs)](Graph& graph, const Values& inputs) {
    std::vector<std::optional<Value>> placed(count);
    for (std::size_t i = 0; i < inputs.size(); ++i) placed[positions[i]] = inputs[i];
    return model.lower(graph, placed, outputs);
  };
}

std::shared_ptr<Program> Session::State::program(const std::vector<int>& overrides,
                                                 const std::vector<std::string>& outputs) {
  std::pair key(overrides, outputs);
  const std::lock_guard lock(mutex_);
  if (const auto found = programs_.find(key); found != programs_.end()) return found->second;
  auto program = std::make_shared<Program>(device_, options_, feeds_.program_inputs(overrides),
                                           tracer(overrides, output_positions(outputs)));
  // The plain call has the smallest key, so it is never the one to go.
  if (programs_.size() == kMostPrograms) programs_.erase(std::prev(programs_.end()));
  programs_.emplace(std::move(key), program);
  return program;
}

Session::Session(const std::filesystem::path& path, const SessionOptions& options)
    : state_(open(path, options)) {}

Session::Session(std::span<const std::byte> model, const SessionOptions& options)
    : state_(open(model, options)) {}

const std::vector<ValueInfo>& Session::inputs() const { return state_->model().inputs(); }
const std::vector<ValueInfo>& Session::outputs() const { return state_->model().outputs(); }
Device Session::device() const { return state_->device(); }

std::vector<Tensor> Session::run(const Feed& feed, const std::vector<std::string>& outputs) const {
  const OrderedFeed ordered = state_->feeds().check(feed);
  return state_->program(ordered.overrides, outputs)->run(ordered.tensors);
}

void Session::warmup(const Feed& feed) const {
  const OrderedFeed ordered = state_->feeds().check(feed);
  state_->program(ordered.overrides, {})->warm_up(ordered.tensors);
}

std::string Session::explain(const Feed& feed) const {
  const OrderedFeed ordered = state_->feeds().check(feed);
  return state_->program(ordered.overrides, {})->explain(ordered.tensors);
}

std::string Session::explain() const {
  const Feed feed = state_->feeds().assumed_feed();
  std::string assumed = "Assumed shapes:";
  for (const auto& [name, tensor] : feed) {
    assumed += fmt::format(" {} {}", name, to_string(tensor.shape()));
  }
  try {
    return fmt::format("{}\n{}", assumed, explain(feed));
  } catch (const Error& error) {
    fail("{}\n{}. Give a feed to explain other ones.", error.what(), assumed);
  }
}

}  // namespace roost
