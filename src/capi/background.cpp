#include "capi/background.h"

#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

namespace roost::capi {
namespace {

/// The second copies and calls back while the first computes. More would only share the device.
constexpr int kMostThreads = 2;

thread_local const void* working_for = nullptr;

}  // namespace

struct Background::State {
  std::mutex mutex;
  std::condition_variable idle;
  std::deque<std::function<void()>> jobs;
  int threads = 0;
};

Background::Background() : state_(std::make_shared<State>()) {}

Background::~Background() {
  if (working_for == state_.get()) return;
  std::unique_lock lock(state_->mutex);
  state_->idle.wait(lock, [&] { return state_->threads == 0; });
}

void Background::submit(std::function<void()> job) {
  // The job may destroy this object before the lock is released.
  const std::shared_ptr<State> state = state_;
  const std::lock_guard lock(state->mutex);
  if (state->threads < kMostThreads) {
    std::thread(work, state).detach();
    ++state->threads;
  }
  state->jobs.push_back(std::move(job));
}

void Background::work(const std::shared_ptr<State>& state) {
  working_for = state.get();
  std::unique_lock lock(state->mutex);
  while (!state->jobs.empty()) {
    std::function<void()> job = std::move(state->jobs.front());
    state->jobs.pop_front();
    lock.unlock();
    job();
    job = nullptr;
    lock.lock();
  }
  --state->threads;
  state->idle.notify_all();
}

}  // namespace roost::capi
