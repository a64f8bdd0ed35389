#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <iterator>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "roost/device.h"

namespace roost {

namespace generation {
class Engine;
class Outbox;
}  // namespace generation

using Token = std::int32_t;

struct LanguageModelOptions {
  std::string device = "auto";
  /// CPU threads; 0 takes all that the process may use.
  int threads = 0;
  /// How many streams run together. Others wait.
  int max_streams = 256;
  /// The KV cache's budget. By default it is half of the GPU's memory that the weights leave, or an
  /// eighth of the host's, and no more than `max_streams` whole contexts take.
  std::optional<std::size_t> cache_bytes;
  /// The most tokens of prompts that go between two steps: by default 2,048, and 256 on the CPU.
  std::optional<int> chunk_tokens;
};

/// What is left out comes from the model's configuration. Decoding is greedy unless that asks for
/// sampling, or one of the temperature, top_k, top_p and the seed is given.
struct GenerationOptions {
  /// By default, until the context is full.
  std::optional<std::int64_t> max_tokens;
  /// 0 is greedy.
  std::optional<double> temperature;
  /// 0 keeps all tokens.
  std::optional<std::int64_t> top_k;
  std::optional<double> top_p;
  std::optional<double> repetition_penalty;
  std::optional<std::uint64_t> seed;
  /// They end the stream, and are not part of it.
  std::optional<std::vector<Token>> stop_tokens;
};

enum class FinishReason : std::uint8_t { stop, length, cancelled };

/// One stream of tokens, which is generated whether or not it is read. Destroying it ends that.
/// One thread reads it at a time, and any may cancel it.
class Generation {
 public:
  /// Internal.
  Generation(std::shared_ptr<generation::Engine> engine,
             std::shared_ptr<generation::Outbox> outbox);
  Generation(Generation&&) noexcept = default;
  Generation& operator=(Generation&& other) noexcept;
  ~Generation() { cancel(); }

  /// Waits for the next token; nothing at the end. Raises the Error of a step that failed.
  std::optional<Token> next();
  /// Whether `next` would return at once. It waits for that no longer than this.
  bool ready(std::chrono::nanoseconds patience = {}) const;
  void cancel();

  /// Nothing until `next` has given the last token.
  std::optional<FinishReason> finish_reason() const;
  /// How many tokens of the prompt were found in the cache. Known from the first token on.
  std::int64_t cached_tokens() const;

  struct Iterator {
    Generation* generation;
    std::optional<Token> token;

    Token operator*() const { return token.value(); }
    void operator++() { token = generation->next(); }
    bool operator==(std::default_sentinel_t /*end*/) const { return !token; }
  };
  Iterator begin() { return {this, next()}; }
  static std::default_sentinel_t end() { return {}; }

 private:
  std::shared_ptr<generation::Engine> engine_;
  std::shared_ptr<generation::Outbox> outbox_;
};

/// A decoder, with the loop around it. Streams from any threads share one running batch.
///
///     const roost::LanguageModel model("llama");
///     for (const roost::Token token : model.generate(prompt, {.max_tokens = 64})) ...
class LanguageModel {
 public:
  /// A folder with genai_config.json or config.json, or an ONNX file in or just below one. Returns
  /// when the weights are resident and the steps are compiled.
  explicit LanguageModel(const std::filesystem::path& path,
                         const LanguageModelOptions& options = {});

  /// Returns at once, even if the stream has to wait for room.
  Generation generate(std::span<const Token> prompt, const GenerationOptions& options = {}) const;

  Device device() const;
  /// The one that holds the configuration.
  const std::filesystem::path& folder() const;
  /// The most tokens of one stream: the model's limit, or the cache's if that is lower.
  std::int64_t context_length() const;
  std::int64_t vocabulary_size() const;
  const std::vector<Token>& stop_tokens() const;
  /// Running totals, such as generated_tokens, and the present streams and pages.
  std::map<std::string, std::int64_t> stats() const;
  /// Describes the kernels and the memory of its steps, as Session::explain does.
  std::string explain() const;

  /// For one thread that reads many streams. Waits until one has changed since the call that
  /// returned `seen`, but no longer than this.
  std::uint64_t wait_for_progress(std::uint64_t seen, std::chrono::nanoseconds patience) const;

  /// Internal.
  generation::Engine& engine() const { return *engine_; }

 private:
  std::shared_ptr<generation::Engine> engine_;
};

}  // namespace roost
