#include "runtime/generation/engine.h"

#include <utility>

#include "tensor/fail.h"

namespace roost::generation {

Engine::Engine(Config config, const LanguageModelOptions& options)
    : config_(std::move(config)),
      decoder_(config_, options),
      batcher_(decoder_, [this] { note_progress(); }),
      worker_([this] { work(); }) {}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    is_closing_ = true;
  }
  woken_.notify_one();
  worker_.join();
}

void Engine::submit(Request request) {
  if (is_inherited()) fail("a LanguageModel cannot be used after a fork: load it in the child");
  decoder_.prepare(request.sampling);
  {
    const std::lock_guard lock(mutex_);
    arrivals_.push_back(std::move(request));
  }
  woken_.notify_one();
}

void Engine::work() {
  for (;;) {
    {
      std::unique_lock lock(mutex_);
      woken_.wait(lock, [&] { return is_closing_ || !arrivals_.empty() || !batcher_.is_idle(); });
      if (is_closing_) return;
      for (Request& request : std::exchange(arrivals_, {})) batcher_.add(std::move(request));
    }
    batcher_.run_round();
  }
}

void Engine::note_progress() {
  {
    const std::lock_guard lock(mutex_);
    ++progress_;
  }
  progressed_.notify_all();
}

std::uint64_t Engine::wait_for_progress(std::uint64_t seen, std::chrono::nanoseconds patience) {
  std::unique_lock lock(mutex_);
  progressed_.wait_for(lock, patience, [&] { return progress_ != seen; });
  return progress_;
}

}  // namespace roost::generation
