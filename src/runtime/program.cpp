#include "runtime/program.h"

#include <algorithm>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "runtime/binding.h"
#include "runtime/devices.h"
#include "runtime/plan.h"
#include "runtime/profile/plan_profile.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost {
namespace {

constexpr std::size_t kMostPlans = 32;
/// Of shapes that have run once, and as many of shapes that have recurred.
constexpr int kMostBindings = 64;
/// A model that has met more will go on meeting new ones.
constexpr std::size_t kFewShapes = 2;
/// Each needs an arena, and a GPU gains nothing from more.
constexpr std::size_t kMostOverlappedRuns = 4;

struct BoundPlan {
  Shape signature;
  std::shared_ptr<const Plan> plan;
  Binding binding;
  /// Up to 2, which stands for any more.
  int runs = 0;
  /// As Plan::fed_numbers.
  std::vector<std::byte> numbers;
  /// See Overwrites::Bound.
  std::optional<Binding> saving;
};

// What one run in progress needs for itself.
struct Lane {
  /// Null for the device's own queue.
  std::shared_ptr<Queue> queue;
  BufferPtr arena;
  /// The most recently used first.
  std::list<BoundPlan> bound;
  Shape signature;
  /// Of the last run.
  std::thread::id thread;
  EventPtr end;
  bool busy = false;
  /// How many lanes were under way when this one was last leased.
  int other_runs = 0;

  bool is_under_way() const { return busy || (end != nullptr && !end->done()); }
};

// The two kinds are counted apart, so a stream of new shapes neither flushes the graphs of those
// that recur nor waits while one is freed.
void evict_beyond_limit(std::list<BoundPlan>& bound, int runs) {
  int count = 0;
  bound.remove_if(
      [&](const BoundPlan& entry) { return entry.runs == runs && ++count > kMostBindings; });
}

void write_signature(std::span<const Tensor> feed, Shape& signature) {
  signature.clear();
  for (const Tensor& tensor : feed) {
    signature.push_back(-1 - static_cast<std::int64_t>(tensor.dtype()));
    signature.insert(signature.end(), tensor.shape().begin(), tensor.shape().end());
  }
}

}  // namespace

class Program::State {
 public:
  State(Device device, ProgramOptions options, std::vector<ProgramInput> inputs, Tracer tracer)
      : device_(std::move(device)),
        options_(options),
        inputs_(std::move(inputs)),
        tracer_(std::move(tracer)),
        backend_(backend_for(device_, options_)) {}

  std::vector<Tensor> run(std::span<const Tensor> feed, std::optional<Stream> stream,
                          Binding::Action action, std::vector<double>* step_seconds = nullptr) {
    const Lease lane = lease();
    DeviceState& device = device_.state();
    const std::shared_ptr<Queue> queue = stream ? device.queue_for(*stream) : lane->queue;
    BufferPtr arena;
    BoundPlan& bound = binding_for(feed, *lane);
    const Binding::Site site{.device = device,
                             .queue = queue ? *queue : device.queue(),
                             .arena = options_.is_model ? lane->arena : arena,
                             .end = &lane->end,
                             .rounds_outputs = options_.is_model && lane->bound.size() > kFewShapes,
                             .other_runs = lane->other_runs + options_.diagnostics.other_runs};
    if (const Overwrites* overwrites = bound.plan->overwrites()) {
      return overwrites->run({bound.binding, bound.saving}, feed, site, action, step_seconds);
    }
    return bound.binding.run(feed, site, action, step_seconds);
  }

  bool compile(std::span<const Tensor> feed) {
    if (find_plan(feed)) return false;
    plan_for(feed);
    return true;
  }

  FedPlan fed_plan(std::span<const Tensor> feed) {
    return {plan_for(feed).first, device_, options_, inputs_, feed};
  }
  const std::vector<ProgramInput>& inputs() const { return inputs_; }
  const Tracer& tracer() const { return tracer_; }

 private:
  using Plans = std::vector<std::shared_ptr<const Plan>>;
  /// A plan, and the values of its symbols for a feed.
  using Matched = std::pair<std::shared_ptr<const Plan>, Shape>;

  struct Release {
    std::mutex* mutex;
    void operator()(Lane* lane) const {
      const std::lock_guard lock(*mutex);
      lane->busy = false;
    }
  };
  using Lease = std::unique_ptr<Lane, Release>;

  // A run returns before its work ends. So a thread keeps its lane while that work is in
  // flight, and another thread's run goes beside it and not behind it. A single thread always gets
  // the device's own queue.
  Lease lease() {
    const std::thread::id thread = std::this_thread::get_id();
    const std::lock_guard lock(lanes_mutex_);
    const auto first_free = [&](const auto& suits) {
      return std::find_if(lanes_.begin(), lanes_.end(),
                          [&](const Lane& other) { return !other.busy && suits(other); });
    };
    auto lane = first_free([&](const Lane& other) { return other.thread == thread; });
    if (lane == lanes_.end()) {
      const bool may_add = options_.is_model && lanes_.size() < kMostOverlappedRuns;
      lane = first_free([&](const Lane& other) { return !may_add || !other.is_under_way(); });
    }
    if (lane == lanes_.end()) {
      lane = lanes_.insert(lane,
                           Lane{.queue = lanes_.empty() ? nullptr : device_.state().make_queue()});
    }
    lane->other_runs = static_cast<int>(std::ranges::count_if(
        lanes_, [&](const Lane& other) { return &other != &*lane && other.is_under_way(); }));
    lane->thread = thread;
    lane->busy = true;
    return {&*lane, Release{&lanes_mutex_}};
  }

  BoundPlan& binding_for(std::span<const Tensor> feed, Lane& lane) {
    write_signature(feed, lane.signature);
    std::list<BoundPlan>& bound = lane.bound;
    auto known = std::find_if(bound.begin(), bound.end(), [&](const BoundPlan& entry) {
      return entry.signature == lane.signature && entry.plan->has_numbers(feed, entry.numbers) &&
             entry.plan->data_matches(feed, entry.binding.symbols());
    });
    if (known == bound.end()) {
      const auto [plan, symbols] = plan_for(feed);
      known = bound.begin();
      while (known != bound.end() && !(known->plan == plan && known->binding.advance(symbols)))
        ++known;
      if (known == bound.end()) {
        known = bound.insert(bound.begin(), {{}, plan, Binding(plan->compiled(), symbols)});
      }
      known->signature = lane.signature;
      known->numbers = plan->fed_numbers(feed);
    }
    bound.splice(bound.begin(), bound, known);
    if (known->runs < 2) {
      ++known->runs;
      evict_beyond_limit(bound, known->runs);
    }
    return bound.front();
  }

  // Matching may wait for an input, so it holds no lock.
  std::optional<Matched> find_plan(std::span<const Tensor> feed) {
    std::unique_lock lock(plans_mutex_);
    const std::shared_ptr<const Plans> plans = plans_;
    lock.unlock();
    for (const std::shared_ptr<const Plan>& plan : *plans) {
      if (std::optional<Shape> symbols = plan->match(feed)) {
        if (plan != plans->front()) put_first(plan);
        return Matched{plan, std::move(*symbols)};
      }
    }
    return std::nullopt;
  }

  void put_first(const std::shared_ptr<const Plan>& plan) {
    Plans plans = {plan};
    // Freeing a plan may wait for the device, so the old list outlives the lock.
    std::shared_ptr<const Plans> old;
    const std::lock_guard lock(plans_mutex_);
    for (const std::shared_ptr<const Plan>& other : *plans_) {
      if (other != plan && plans.size() < kMostPlans) plans.push_back(other);
    }
    old = std::exchange(plans_, std::make_shared<const Plans>(std::move(plans)));
  }

  Matched plan_for(std::span<const Tensor> feed) {
    if (feed.size() != inputs_.size()) {
      fail("internal error: {} inputs were given for {}", feed.size(), inputs_.size());
    }
    if (std::optional<Matched> known = find_plan(feed)) return std::move(*known);
    // Which feeds a plan serves is known only once it is compiled, so those with none take turns.
    const std::lock_guard turn(compile_mutex_);
    if (std::optional<Matched> known = find_plan(feed)) return std::move(*known);
    const PipelineOptions pipeline{.optimize = options_.diagnostics.optimize,
                                   .narrow_to_float16 = options_.precision == Precision::float16 &&
                                                        !device_.state().is_host()};
    const auto plan =
        std::make_shared<const Plan>(Plan::Source{inputs_, tracer_, pipeline}, *backend_, feed);
    ++device_.state().counters().plans_compiled;
    put_first(plan);
    return {plan, plan->guards().symbol_hints()};
  }

  Device device_;
  ProgramOptions options_;
  std::vector<ProgramInput> inputs_;
  Tracer tracer_;
  std::shared_ptr<Backend> backend_;

  std::mutex compile_mutex_;
  std::mutex plans_mutex_;
  /// The most recently used first.
  std::shared_ptr<const Plans> plans_ = std::make_shared<const Plans>();
  std::mutex lanes_mutex_;
  std::list<Lane> lanes_;
};

Program::Program(Device device, ProgramOptions options, std::vector<ProgramInput> inputs,
                 Tracer tracer)
    : state_(std::make_unique<State>(std::move(device), options, std::move(inputs),
                                     std::move(tracer))) {}

Program::~Program() = default;

const std::vector<ProgramInput>& Program::inputs() const { return state_->inputs(); }
const Tracer& Program::tracer() const { return state_->tracer(); }

std::vector<Tensor> Program::run(std::span<const Tensor> inputs, std::optional<Stream> stream) {
  return state_->run(inputs, stream, Binding::Action::launch);
}

bool Program::compile(std::span<const Tensor> inputs) { return state_->compile(inputs); }

void Program::warm_up(std::span<const Tensor> inputs) {
  state_->run(inputs, std::nullopt, Binding::Action::warm_up);
}

std::vector<double> Program::time_steps(std::span<const Tensor> inputs) {
  std::vector<double> seconds;
  state_->run(inputs, std::nullopt, Binding::Action::warm_up, &seconds);
  return seconds;
}

Profile Program::profile(std::span<const Tensor> inputs, const ProfileOptions& options) {
  const std::vector<double> seconds = options.timed ? time_steps(inputs) : std::vector<double>();
  return profile_of(state_->fed_plan(inputs), seconds);
}

std::vector<Profile::Transfer> Program::transfers(std::span<const Tensor> inputs) {
  return transfers_for(state_->fed_plan(inputs));
}

}  // namespace roost
