#pragma once

#include <atomic>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/generation/page_pool.h"
#include "runtime/generation/ports.h"
#include "runtime/generation/sampler.h"

namespace roost::generation {

/// One stream's part in a step: the last `count` of the draw's tokens are new to the cache.
struct Row {
  Draw draw;
  std::int64_t count = 1;
  std::span<const Page> pages;
};

/// A model on its device, with the memory of its cache. It runs steps, and knows no stream.
class Decoder {
 public:
  /// More would gain little, and could need another plan for the logits.
  static constexpr std::int64_t kMostPrompts = 8;

  /// Compiles the steps, and then allocates the cache.
  Decoder(const Config& config, const LanguageModelOptions& options);

  /// Queues one step, and gives the next token of each row: int32, possibly with more after them.
  /// Either every row has one new token, or there are at most kMostPrompts rows.
  Tensor step(std::span<const Row> rows);
  /// So that no step with this sampling waits for a compiler. Thread-safe.
  void prepare(const Sampling& sampling);

  /// Calls it for a step of prompts, of all streams and of one, with a feed of padding.
  using Visitor = std::function<void(std::string_view, Program&, const std::vector<Tensor>&)>;
  void visit_steps(const Visitor& visit);

  /// How many tokens each row costs in a step whose longest has this many.
  std::int64_t padded_tokens(std::int64_t count) const;
  /// Fewer go one at a time.
  std::int64_t shortest_chunk() const;
  /// A state, as of a recurrent layer, cannot be padded and has no pages to share.
  bool has_states() const { return state_bytes_ > 0; }

  const Device& device() const { return device_; }
  std::int64_t vocabulary_size() const { return vocabulary_size_; }
  std::int64_t chunk_tokens() const { return chunk_tokens_; }
  /// The most that one stream may have, whatever the cache holds.
  std::int64_t context_pages() const { return context_pages_; }
  std::int64_t pages() const { return pages_; }
  std::int64_t streams() const { return streams_; }
  std::int64_t cache_bytes() const;

 private:
  struct Size {
    std::int64_t rows = 1;
    std::int64_t tokens = 1;
  };

  Decoder(const onnx::Model& model, const Config& config, const LanguageModelOptions& options);

  Tracer holding_weights(Tracer tracer);
  std::int64_t rounded(std::int64_t size) const;
  std::vector<std::int64_t> batch_sizes() const;
  Program& program_for(Size size);
  std::vector<Tensor> feed_for(std::span<const Row> rows, Size size) const;
  Size chunk_of(std::int64_t rows, std::int64_t tokens) const;
  void compile_steps();
  void fit_cache(std::int64_t budget);
  void allocate_cache();
  void allocate_default_cache();

  Device device_;
  Ports ports_;
  std::atomic<std::int64_t> traced_pages_;
  /// While it loads: the weights of the last trace, which the next need not read again.
  std::optional<std::vector<Tensor>> held_weights_ = std::vector<Tensor>();
  /// A lone stream has kernels of its own on a GPU.
  Program prompts_;
  Program batch_;
  Program alone_;
  Sampler sampler_;

  std::int64_t context_pages_;
  std::int64_t max_streams_;
  std::int64_t chunk_tokens_;
  std::int64_t token_bytes_ = 0;
  std::int64_t state_bytes_ = 0;
  std::int64_t vocabulary_size_ = 0;
  DType logits_dtype_ = DType::float32;

  std::int64_t pages_ = 0;
  std::int64_t streams_ = 0;
  /// The step's inputs from kLatest on.
  std::vector<Tensor> cache_;
};

}  // namespace roost::generation
