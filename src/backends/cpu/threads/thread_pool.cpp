#include "backends/cpu/threads/thread_pool.h"

#include <pthread.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "backends/cpu/block.h"
#include "backends/cpu/threads/cpu_count.h"

namespace roost::cpu {
namespace {

constexpr int kMaxWorkers = 255;

/// Longer than the gap between two kernels of a run, and than waking a thread takes.
constexpr std::chrono::microseconds kSpinTime{300};

void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

/// Whether the condition came true within the spin time. It never yields: another library's
/// spinning thread would then keep the CPU for a whole time slice.
template <class Condition>
bool spin_until(const Condition& condition) {
  const auto deadline = std::chrono::steady_clock::now() + kSpinTime;
  do {
    for (int spin = 0; spin < 256; ++spin) {
      if (condition()) return true;
      relax();
    }
  } while (std::chrono::steady_clock::now() < deadline);
  return false;
}

/// One call of parallel_for.
class Job {
 public:
  Job(int threads, std::int64_t count, TaskRef task) : task_(task), shares_(threads) {
    for (int index = 0; index < threads; ++index) {
      shares_[index].next.store(count * index / threads, std::memory_order_relaxed);
      shares_[index].end = count * (index + 1) / threads;
    }
  }

  void work(std::size_t first_share) noexcept {
    try {
      for (std::size_t turn = 0; turn < shares_.size(); ++turn) {
        drain(shares_[(first_share + turn) % shares_.size()]);
      }
    } catch (...) {
      if (!failed_.exchange(true)) failure_ = std::current_exception();
    }
  }

  void rethrow_failure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  struct alignas(kCacheLine) Share {
    std::atomic<std::int64_t> next;
    std::int64_t end = 0;
  };

  void drain(Share& share) const {
    while (share.next.load(std::memory_order_relaxed) < share.end) {
      const std::int64_t task = share.next.fetch_add(1, std::memory_order_relaxed);
      if (task < share.end) task_(task);
    }
  }

  TaskRef task_;
  std::vector<Share> shares_;
  std::atomic<bool> failed_ = false;
  std::exception_ptr failure_;
};

/// A thread that serves one caller at a time. An offer that it has not yet taken can be withdrawn,
/// so a caller never waits for a worker that is asleep or has lost its CPU before starting.
class alignas(kCacheLine) Worker {
 public:
  Worker() {
    std::thread([this] { serve(); }).detach();
  }

  /// False if another caller has this worker. Else `dismiss` must follow.
  bool offer(Job& job, std::size_t share) {
    if (!change(State::free, State::reserved)) return false;
    job_ = &job;
    share_ = share;
    announce(State::offered);
    return true;
  }

  void dismiss() {
    if (change(State::offered, State::free)) return;
    await(State::reserved);
    state_.store(State::free, std::memory_order_release);
  }

 private:
  enum class State : std::uint8_t { free, reserved, offered, working };

  [[noreturn]] void serve() {
    while (true) {
      await(State::offered);
      if (!change(State::offered, State::working)) continue;
      job_->work(share_);
      announce(State::reserved);
    }
  }

  bool change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  void announce(State state) {
    state_ = state;
    if (sleepers_ == 0) return;
    {
      const std::lock_guard lock(mutex_);
      ++wakeups_;
    }
    changed_.notify_all();
  }

  // A sleeper that wakes too late for an offer spins again, and so catches the next one.
  void await(State state) {
    const auto reached = [&] { return state_ == state; };
    while (!spin_until(reached)) {
      std::unique_lock lock(mutex_);
      const std::uint64_t seen = wakeups_;
      ++sleepers_;
      changed_.wait(lock, [&] { return reached() || wakeups_ != seen; });
      --sleepers_;
    }
  }

  std::atomic<State> state_ = State::free;
  std::atomic<int> sleepers_ = 0;
  Job* job_ = nullptr;
  std::size_t share_ = 0;
  std::uint64_t wakeups_ = 0;
  std::mutex mutex_;
  std::condition_variable changed_;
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
    const int limit = std::max(threads, cpus_) - 1;
    for (int index = 0; index < std::min(limit, kMaxWorkers) && hired + 1 < threads; ++index) {
      if (index >= size_ && !grow(index + 1)) break;
      if (workers_[index]->offer(job, hired + 1)) helpers[hired++] = workers_[index];
    }
    job.work(0);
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

}  // namespace roost::cpu
