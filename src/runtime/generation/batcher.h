#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "runtime/generation/decoder.h"
#include "runtime/generation/outbox.h"

namespace roost::generation {

struct Request {
  std::vector<Token> tokens;
  /// The most tokens that the stream may come to have, which is more than it has.
  std::int64_t limit = 0;
  Sampling sampling;
  std::vector<Token> stop_tokens;
  std::shared_ptr<Outbox> outbox;
};

/// Continuous batching: decides which streams take part in each step. Streams start in the order in
/// which they came. When the cache is full, the youngest gives up its pages and waits, and is
/// computed again from what is left of them. One thread uses it.
class Batcher {
 public:
  /// Any thread may read these.
  struct Stats {
    std::atomic<std::int64_t> streams_running = 0;
    std::atomic<std::int64_t> streams_waiting = 0;
    std::atomic<std::int64_t> pages_in_use = 0;
    std::atomic<std::int64_t> steps = 0;
    std::atomic<std::int64_t> prompt_tokens = 0;
    std::atomic<std::int64_t> cached_tokens = 0;
    std::atomic<std::int64_t> generated_tokens = 0;
    std::atomic<std::int64_t> preemptions = 0;
  };

  /// It calls `on_progress` after it has changed any outboxes.
  Batcher(Decoder& decoder, std::function<void()> on_progress);

  void add(Request request);
  bool is_idle() const { return running_.empty() && waiting_.empty() && !in_flight_; }
  /// Up to one chunk of prompts, and then one token for every stream that is past its prompt. A
  /// step that fails ends the running streams with its error.
  void run_round();

  const Stats& stats() const { return stats_; }

 private:
  struct Stream : Request {
    PageTable table;
    std::int32_t slot = 0;
    /// How many tokens are in the cache, once the queued steps have run.
    std::int64_t computed = 0;
    /// Tokens that are being sampled, and so are not yet among `tokens`.
    std::int64_t pending = 0;
    bool has_started = false;
    bool has_ended = false;

    std::int64_t length() const { return std::ssize(tokens) + pending; }
    std::int64_t uncomputed() const { return length() - computed; }
  };
  using StreamPtr = std::shared_ptr<Stream>;
  struct Part {
    StreamPtr stream;
    std::int64_t count = 1;
  };
  struct Launched {
    Tensor tokens;
    /// By row; null where the token is of no use.
    std::vector<StreamPtr> takers;
  };

  bool is_in_prompt(const Stream& stream) const;
  bool is_decoding(const Stream& stream) const;
  bool will_be_cached(const Stream& stream, std::int64_t length) const;
  bool admit();
  std::vector<Part> next_prompts(std::int64_t& budget);
  std::vector<Part> next_tokens();
  void launch(const std::vector<Part>& parts);
  void deliver();
  void publish(Stream& stream);
  void withdraw(const StreamPtr& stream);
  void end(const StreamPtr& stream, FinishReason reason, const std::exception_ptr& error = nullptr);
  void drop_cancelled();
  void count();

  Decoder& decoder_;
  std::function<void()> on_progress_;
  PagePool pool_;
  std::vector<std::int32_t> free_slots_;
  /// Both from the oldest.
  std::vector<StreamPtr> running_;
  std::deque<StreamPtr> waiting_;
  std::optional<Launched> in_flight_;
  Stats stats_;
};

}  // namespace roost::generation
