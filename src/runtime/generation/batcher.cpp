#include "runtime/generation/batcher.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/exit_guard.h"
#include "runtime/generation/paged_graph.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost::generation {

Batcher::Batcher(Decoder& decoder, std::function<void()> on_progress)
    : decoder_(decoder), on_progress_(std::move(on_progress)), pool_(decoder.pages()) {
  for (auto slot = static_cast<std::int32_t>(decoder.streams()); slot-- > 0;) {
    free_slots_.push_back(kReservedSlots + slot);
  }
}

void Batcher::add(Request request) {
  waiting_.push_back(std::make_shared<Stream>(Stream{std::move(request)}));
  count();
}

void Batcher::run_round() try {
  drop_cancelled();
  // Nothing else stops this thread before a driver's exit handlers run.
  const gpu::ExitGuard guard(std::nothrow);
  if (!guard.is_held()) {
    for (const StreamPtr& stream : waiting_) stream->outbox->cancel();
    fail("the process is exiting");
  }
  for (std::int64_t budget = decoder_.chunk_tokens(); budget >= decoder_.shortest_chunk();) {
    const std::vector<Part> prompts = next_prompts(budget);
    if (prompts.empty()) break;
    launch(prompts);
  }
  const std::vector<Part> tokens = next_tokens();
  if (tokens.empty()) return deliver();
  launch(tokens);
} catch (const std::exception&) {
  in_flight_.reset();
  while (!running_.empty()) {
    end(StreamPtr(running_.back()), FinishReason::cancelled, std::current_exception());
  }
  // Pages are published as their step is queued, so some may hold nothing.
  pool_ = PagePool(pool_.count());
  on_progress_();
}

bool Batcher::is_in_prompt(const Stream& stream) const {
  return stream.uncomputed() >= decoder_.shortest_chunk();
}

bool Batcher::is_decoding(const Stream& stream) const {
  return !is_in_prompt(stream) && stream.length() < stream.limit;
}

// Whether a running stream is about to compute the same first tokens.
bool Batcher::will_be_cached(const Stream& stream, std::int64_t length) const {
  if (decoder_.has_states() || length >= stream.length()) return false;
  const std::span start = std::span(stream.tokens).first(length);
  return std::ranges::any_of(running_, [&](const StreamPtr& other) {
    return is_in_prompt(*other) && other->computed < length && length <= other->length() &&
           std::ranges::equal(start, std::span(other->tokens).first(length));
  });
}

bool Batcher::admit() {
  if (waiting_.empty() || free_slots_.empty()) return false;
  Stream& stream = *waiting_.front();
  // The last token is always computed, for its logits.
  stream.table = pool_.find(std::span(stream.tokens).first(stream.tokens.size() - 1));
  const std::int64_t cached = stream.table.published * kPageTokens;
  // A page is left for each of the others, or the next step might put this one out again.
  const std::int64_t wanted =
      pages_for(stream.length()) - stream.table.published + std::ssize(running_);
  if (wanted > pool_.count() - pool_.in_use() || will_be_cached(stream, cached + kPageTokens)) {
    pool_.release(stream.table);
    return false;
  }
  pool_.extend(stream.table, stream.length());
  stream.computed = cached;
  stream.slot = free_slots_.back();
  free_slots_.pop_back();
  if (!std::exchange(stream.has_started, true)) {
    stream.outbox->set_cached_tokens(cached);
    stats_.prompt_tokens += stream.length();
    stats_.cached_tokens += cached;
  }
  running_.push_back(std::move(waiting_.front()));
  waiting_.pop_front();
  count();
  return true;
}

// Prompts share a step while its padding is cheap.
std::vector<Batcher::Part> Batcher::next_prompts(std::int64_t& budget) {
  const bool pads_cheaply = !decoder_.device().state().is_host() && !decoder_.has_states();
  std::vector<Part> parts;
  std::int64_t width = 0;
  std::int64_t alone = 0;
  for (std::size_t next = 0;
       std::ssize(parts) < Decoder::kMostPrompts && (next < running_.size() || admit()); ++next) {
    const StreamPtr& stream = running_[next];
    if (!is_in_prompt(*stream)) continue;
    const std::int64_t count = std::min(stream->uncomputed(), budget);
    const std::int64_t own = decoder_.padded_tokens(count);
    const std::int64_t together = (std::ssize(parts) + 1) * std::max(width, own);
    if (!parts.empty() &&
        (together > budget || together > (alone + own) * (pads_cheaply ? 2 : 1))) {
      break;
    }
    parts.push_back({stream, count});
    width = std::max(width, own);
    alone += own;
  }
  budget -= std::ssize(parts) * width;
  return parts;
}

std::vector<Batcher::Part> Batcher::next_tokens() {
  const auto has_room = [&](const StreamPtr& stream) {
    return !is_decoding(*stream) || pool_.extend(stream->table, stream->computed + 1);
  };
  while (!std::ranges::all_of(running_, has_room)) {
    if (in_flight_) {
      deliver();
      continue;
    }
    waiting_.push_front(running_.back());
    withdraw(waiting_.front());
    ++stats_.preemptions;
  }
  count();
  std::vector<Part> parts;
  for (const StreamPtr& stream : running_) {
    if (is_decoding(*stream)) parts.push_back({stream});
  }
  return parts;
}

// A GPU gets the next step before the host reads the last one's tokens, and so never waits. That
// costs one more row for a stream that has just stopped.
void Batcher::launch(const std::vector<Part>& parts) {
  std::vector<Row> rows;
  std::vector<StreamPtr> takers;
  for (const auto& [stream, count] : parts) {
    const std::int64_t length = stream->computed + count;
    const bool samples = length == stream->length();
    const std::span known =
        std::span(stream->tokens).first(std::min(length, std::ssize(stream->tokens)));
    rows.push_back({{samples ? stream->sampling : Sampling{}, stream->slot, known, length},
                    count,
                    stream->table.pages});
    takers.push_back(samples ? stream : nullptr);
  }
  Launched launched{decoder_.step(rows), std::move(takers)};
  ++stats_.steps;
  for (const auto& [stream, count] : parts) {
    stream->computed += count;
    if (stream->uncomputed() == 0) ++stream->pending;
    publish(*stream);
  }
  deliver();
  in_flight_ = std::move(launched);
  if (decoder_.device().state().is_host()) deliver();
}

void Batcher::deliver() {
  if (!in_flight_) return;
  const Launched launched = std::exchange(in_flight_, std::nullopt).value();
  const std::vector<Token> tokens = launched.tokens.to_vector<Token>();
  for (std::size_t row = 0; row < launched.takers.size(); ++row) {
    const StreamPtr& stream = launched.takers[row];
    if (stream == nullptr || stream->has_ended) continue;
    --stream->pending;
    if (std::ranges::find(stream->stop_tokens, tokens[row]) != stream->stop_tokens.end()) {
      end(stream, FinishReason::stop);
      continue;
    }
    ++stats_.generated_tokens;
    stream->tokens.push_back(tokens[row]);
    stream->outbox->put(tokens[row]);
    if (std::ssize(stream->tokens) == stream->limit) end(stream, FinishReason::length);
  }
  on_progress_();
}

void Batcher::publish(Stream& stream) {
  if (decoder_.has_states()) return;
  const std::int64_t known = std::min(stream.computed, std::ssize(stream.tokens));
  pool_.publish(stream.table, std::span(stream.tokens).first(known));
}

// Steps run in order, so a page or a slot may go to another stream while one that uses it is
// queued.
void Batcher::withdraw(const StreamPtr& stream) {
  publish(*stream);
  pool_.release(stream->table);
  free_slots_.push_back(stream->slot);
  std::erase(running_, stream);
  count();
}

void Batcher::end(const StreamPtr& stream, FinishReason reason, const std::exception_ptr& error) {
  withdraw(stream);
  stream->has_ended = true;
  stream->outbox->close(reason, error);
}

void Batcher::drop_cancelled() {
  const auto is_cancelled = [](const StreamPtr& stream) {
    return stream->outbox->end().has_value();
  };
  std::erase_if(waiting_, is_cancelled);
  for (const StreamPtr& stream : std::vector(running_)) {
    if (is_cancelled(stream)) end(stream, FinishReason::cancelled);
  }
  count();
}

void Batcher::count() {
  stats_.streams_running = std::ssize(running_);
  stats_.streams_waiting = std::ssize(waiting_);
  stats_.pages_in_use = pool_.in_use();
}

}  // namespace roost::generation
