#include "tensor/threads/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "tensor/cpu_count.h"
#include "tensor/threads/placement.h"
#include "tensor/threads/turns.h"
#include "tensor/threads/waiting.h"

namespace roost {
namespace {

constexpr int kMaxWorkers = 255;

/// One call of parallel_for.
class Job {
 public:
  Job(int threads, std::int64_t count, TaskRef task) : task_(task), shares_(threads) {
    for (int index = 0; index < threads; ++index) {
      shares_[index].next.store(count * index / threads, std::memory_order_relaxed);
      shares_[index].end = count * (index + 1) / threads;
    }
  }

  /// Runs tasks until none is left, or, returning false, until `should_pause()` after one.
  template <class Condition>
  bool work(std::size_t first_share, const Condition& should_pause) noexcept {
    try {
      for (std::size_t turn = 0; turn < shares_.size(); ++turn) {
        while (run_next(shares_[(first_share + turn) % shares_.size()])) {
          if (should_pause()) return false;
        }
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
    return true;
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct alignas(kCacheLine) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end = 0;
  };

  bool run_next(Share& share) const {
    if (share.next.load(std::memory_order_relaxed) >= share.end) return false;
    const std::int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
    if (task < share.end) task_(task);
    return task < share.end;
  }

  TaskRef task_;
  std::vector<Share> shares_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

struct Offer {
  Job* job = nullptr;
  std::size_t share = 0;
};

/// A thread that serves one caller at a time. An offer can be withdrawn whenever the worker is not
/// in a task, so a caller never waits for one that is asleep or has given up its CPU.
class alignas(kCacheLine) Worker {
 public:
  Worker() {
    std::thread([this] { serve(); }).detach();
  }

  /// False if another caller has this worker. Else `dismiss` must follow.
  bool offer(const Offer& offer, int caller_cpu) {
    if (hired_.load(std::memory_order_relaxed) || hired_.exchange(true)) return false;
    offer_ = offer;
    caller_cpu_.store(caller_cpu, std::memory_order_relaxed);
    state_ = State::offered;
    offered_.ring();
    return true;
  }

  void dismiss() {
    const auto released = [&] {
      const State state = state_;
      return state == State::idle || (state == State::offered && change(state, State::idle));
    };
    while (!released()) {
      const auto has_stopped = [&] { return state_ != State::working; };
      if (!spin_until(has_stopped, [] {})) stopped_.sleep_unless(has_stopped);
    }
    hired_.store(false, std::memory_order_release);
  }

 private:
  enum class State : std::uint8_t { idle, offered, working };

  [[noreturn]] void serve() {
    Turns turns;
    const auto is_offered = [&] { return state_ == State::offered; };
    const auto turn_is_over = [&] { return turns.is_over(); };
    const auto make_way = [&] { turns.make_way(caller_cpu_.load(std::memory_order_relaxed)); };
    while (true) {
      // A sleeper that wakes too late for an offer spins again, and so catches the next one.
      while (!spin_until(is_offered, make_way)) {
        offered_.sleep_unless(is_offered);
        turns.start();
      }
      if (!change(State::offered, State::working)) continue;
      state_ = offer_.job->work(offer_.share, turn_is_over) ? State::idle : State::offered;
      stopped_.ring();
    }
  }

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  /// Apart from the line that the worker spins on, so that a caller finds it in its own cache.
  std::atomic<bool> hired_ = false;
  alignas(kCacheLine) std::atomic<State> state_ = State::idle;
  std::atomic<int> caller_cpu_ = -1;
  Offer offer_;
  Bell offered_;
  Bell stopped_;
};

/// Workers start when they are first needed, and last as long as the process.
class Pool {
 public:
  static Pool& instance() {
    Pool* pool = current_.load();
    if (pool != nullptr) return *pool;
    auto fresh = std::make_unique<Pool>();
    return current_.compare_exchange_strong(pool, fresh.get()) ? *fresh.release() : *pool;
  }

  void run(Job& job, int threads) {
    std::array<Worker*, kMaxWorkers> helpers;  // NOLINT(cppcoreguidelines-pro-type-member-init)
    int hired = 0;
    const int cpu = current_cpu();
    const int limit = std::max(threads, cpus_) - 1;
    for (int index = 0; index < std::min(limit, kMaxWorkers) && hired + 1 < threads; ++index) {
      if (index >= size_ && !grow(index + 1)) break;
      const Offer offer{&job, static_cast<std::size_t>(hired) + 1};
      if (workers_[index]->offer(offer, cpu)) helpers[hired++] = workers_[index];
    }
    job.work(0, [] { return false; });
    std::for_each_n(helpers.begin(), hired, [](Worker* helper) { helper->dismiss(); });
  }

 private:
  /// If the system refuses another thread, the work is shared among those that exist.
  bool grow(int size) noexcept {
    try {
      const std::lock_guard lock(growing_);
      for (; size_ < size; ++size_) workers_[size_] = new Worker;
      return true;
    } catch (const std::exception&) {
      return false;
    }
  }

  static inline std::atomic<Pool*> current_ = nullptr;
  // The child of a fork has none of the threads, so it abandons the pool and starts its own.
  static inline const int fork_handler_ =
      pthread_atfork(nullptr, nullptr, [] { current_ = nullptr; });

  const int cpus_ = usable_cpu_count();
  std::array<Worker*, kMaxWorkers> workers_{};
  std::atomic<int> size_ = 0;
  std::mutex growing_;
};

}  // namespace

void parallel_for(int threads, std::int64_t count, TaskRef task) {
  threads = static_cast<int>(std::min<std::int64_t>({threads, count, kMaxWorkers + 1}));
  if (threads <= 1) {
    for (std::int64_t index = 0; index < count; ++index) task(index);
    return;
  }
  Job job(threads, count, task);
  Pool::instance().run(job, threads);
  job.rethrow_failure();
}

}  // namespace roost
