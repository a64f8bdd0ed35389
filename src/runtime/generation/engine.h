#pragma once

#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <thread>

#include "runtime/generation/batcher.h"

namespace roost::generation {

/// A Batcher on a thread of its own. Thread-safe.
class Engine {
 public:
  Engine(Config config, const LanguageModelOptions& options);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  /// A forked child has no such thread, and must not destroy this.
  bool is_inherited() const { return process_ != getpid(); }

  void submit(Request request);
  /// See LanguageModel::wait_for_progress.
  std::uint64_t wait_for_progress(std::uint64_t seen, std::chrono::nanoseconds patience);

  const Config& config() const { return config_; }
  /// Only the worker runs its steps.
  Decoder& decoder() { return decoder_; }
  const Batcher::Stats& stats() const { return batcher_.stats(); }

 private:
  void work();
  void note_progress();

  Config config_;
  Decoder decoder_;
  Batcher batcher_;
  pid_t process_ = getpid();

  std::mutex mutex_;
  std::condition_variable woken_;
  std::condition_variable progressed_;
  std::vector<Request> arrivals_;
  std::uint64_t progress_ = 0;
  bool is_closing_ = false;
  /// Last, since it uses all the rest.
  std::thread worker_;
};

}  // namespace roost::generation
