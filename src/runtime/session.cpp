#include <algorithm>

#include "graph/build.h"
#include "onnx/reader/supplies.h"
#include "runtime/exec_watcher.h"
#include "runtime/profile/printable.h"
#include "runtime/session_state.h"
#include "tensor/fail.h"
#include "tensor/heap_errors.h"

namespace roost {
namespace {

constexpr std::size_t kMostRoutes = 32;

AnyFeed as_any(const Feed& feed) { return {feed.begin(), feed.end()}; }

template <class Source>
std::shared_ptr<Session::State> open(const Source& source, const SessionOptions& options,
                                     onnx::Supplies supplies = {}) try {
  if (options.threads < 0) fail("threads must be positive, not {}", options.threads);
  supplies.data_folder = options.external_data_folder;
  tell_exec_watcher();
  onnx::Model model = onnx::Model::read(source, supplies);
  return std::make_shared<Session::State>(std::move(model), device(options.device),
                                          ProgramOptions{.precision = options.precision,
                                                         .threads = options.threads,
                                                         .is_model = true,
                                                         .deterministic = options.deterministic});
} catch (const std::exception&) {
  rethrow_heap_errors();
}

}  // namespace

Session::State::State(onnx::Model model, Device device, const ProgramOptions& options,
                      ScalarInputs scalars)
    : model_(std::move(model)),
      device_(std::move(device)),
      options_(options),
      feeds_(model_, scalars) {}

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

std::shared_ptr<Route> Session::State::route(const std::vector<int>& overrides,
                                             const std::vector<std::string>& outputs) {
  std::pair key(overrides, outputs);
  const std::lock_guard lock(mutex_);
  if (const auto found = routes_.find(key); found != routes_.end()) return found->second;
  auto route = std::make_shared<Route>(model_, device_, options_, feeds_, overrides,
                                       output_positions(outputs));
  // The plain call has the smallest key, so it is never the one to go.
  if (routes_.size() == kMostRoutes) routes_.erase(std::prev(routes_.end()));
  routes_.emplace(std::move(key), route);
  return route;
}

Session::Session(const std::filesystem::path& path, const SessionOptions& options)
    : state_(open(path, options)) {}

Session::Session(std::span<const std::byte> model, const SessionOptions& options)
    : state_(open(model, options)) {}

Session open_session(const std::filesystem::path& path, const SessionOptions& options,
                     const onnx::Supplies& supplies) {
  return Session(open(path, options, supplies));
}

Session open_session(std::span<const std::byte> model, const SessionOptions& options,
                     const onnx::Supplies& supplies) {
  return Session(open(model, options, supplies));
}

const std::vector<ValueInfo>& Session::inputs() const { return state_->model().inputs(); }
const std::vector<ValueInfo>& Session::outputs() const { return state_->model().outputs(); }
Device Session::device() const { return state_->device(); }

std::vector<Tensor> Session::run(const Feed& feed, const std::vector<std::string>& outputs) const
    try {
  if (!state_->feeds().takes_only_numeric_tensors()) {
    return only_tensors(run_any(as_any(feed), outputs));
  }
  const Ordered<Tensor> ordered = state_->feeds().check(feed);
  return state_->route(ordered.overrides, outputs)->run(ordered.values);
} catch (const std::exception&) {
  rethrow_heap_errors();
}

void Session::warmup(const Feed& feed) const { warmup_any(as_any(feed)); }

std::string Session::explain(const Feed& feed) const { return explain_any(as_any(feed)); }

std::vector<AnyValue> Session::run_any(const AnyFeed& feed,
                                       const std::vector<std::string>& outputs) const try {
  const Ordered<AnyValue> ordered = state_->feeds().check(feed);
  return state_->route(ordered.overrides, outputs)->run(ordered.values);
} catch (const std::exception&) {
  rethrow_heap_errors();
}

void Session::warmup_any(const AnyFeed& feed) const try {
  const Ordered<AnyValue> ordered = state_->feeds().check(feed);
  state_->route(ordered.overrides, {})->warm_up(ordered.values);
} catch (const std::exception&) {
  rethrow_heap_errors();
}

std::string Session::explain_any(const AnyFeed& feed) const try {
  return to_string(profile_any(feed, {.timed = false}));
} catch (const std::exception&) {
  rethrow_heap_errors();
}

Profile Session::profile(const Feed& feed, const ProfileOptions& options) const {
  return profile_any(as_any(feed), options);
}

Profile Session::profile_any(const AnyFeed& feed, const ProfileOptions& options) const try {
  const Ordered<AnyValue> ordered = state_->feeds().check(feed);
  return state_->route(ordered.overrides, {})->profile(ordered.values, options);
} catch (const std::exception&) {
  rethrow_heap_errors();
}

std::string Session::explain() const try {
  const Feed feed = state_->feeds().assumed_feed();
  std::string assumed = "Assumed shapes:";
  for (const auto& [name, tensor] : feed) {
    assumed += fmt::format(" {} {}", printable(name), to_string(tensor.shape()));
  }
  try {
    return fmt::format("{}\n{}", assumed, explain(feed));
  } catch (const Error& error) {
    fail("{}. {}. Give a feed to explain other ones.", error.what(), assumed);
  }
} catch (const std::exception&) {
  rethrow_heap_errors();
}

}  // namespace roost
