#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <optional>

#include "roost/language_model.h"

namespace roost::generation {

/// Carries a stream's tokens from the engine to its reader. Thread-safe.
class Outbox {
 public:
  void put(Token token) {
    change([&] { tokens_.push_back(token); });
  }
  /// With an error, the reader gets that in the place of the end.
  void close(FinishReason reason, const std::exception_ptr& error = nullptr) {
    change([&] {
      end_ = reason;
      error_ = error;
    });
  }
  /// Drops what was not read.
  void cancel() {
    const std::lock_guard lock(mutex_);
    if (end_ && tokens_.empty()) return;
    tokens_.clear();
    end_ = FinishReason::cancelled;
    changed_.notify_all();
  }

  std::optional<Token> take() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return is_ready(); });
    if (tokens_.empty() && error_) std::rethrow_exception(error_);
    if (tokens_.empty()) return std::nullopt;
    const Token token = tokens_.front();
    tokens_.pop_front();
    return token;
  }
  bool wait(std::chrono::nanoseconds patience) const {
    std::unique_lock lock(mutex_);
    return patience.count() <= 0 ? is_ready()
                                 : changed_.wait_for(lock, patience, [&] { return is_ready(); });
  }
  /// Once all its tokens are taken.
  std::optional<FinishReason> end() const {
    const std::lock_guard lock(mutex_);
    return tokens_.empty() ? end_ : std::nullopt;
  }

  void set_cached_tokens(std::int64_t count) { cached_tokens_ = count; }
  std::int64_t cached_tokens() const { return cached_tokens_; }

 private:
  bool is_ready() const { return end_ || !tokens_.empty(); }

  template <class Change>
  void change(const Change& apply) {
    const std::lock_guard lock(mutex_);
    if (!end_) apply();
    changed_.notify_all();
  }

  mutable std::mutex mutex_;
  mutable std::condition_variable changed_;
  std::deque<Token> tokens_;
  std::optional<FinishReason> end_;
  std::exception_ptr error_;
  std::atomic<std::int64_t> cached_tokens_ = 0;
};

}  // namespace roost::generation
