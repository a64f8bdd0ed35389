#include "roost/language_model.h"

#include <algorithm>
#include <random>

#include "runtime/generation/engine.h"
#include "tensor/fail.h"
#include "tensor/heap_errors.h"

namespace roost {
namespace {

using generation::Engine;

void check_range(std::string_view name, double value, double least, double most) {
  if (value >= least && value <= most) return;
  fail("{} must be from {} to {}, not {}", name, least, most, value);
}

std::shared_ptr<Engine> open(const std::filesystem::path& path,
                             const LanguageModelOptions& options) try {
  constexpr int kMostStreams = 4096;
  if (options.threads < 0) fail("threads must be positive, not {}", options.threads);
  check_range("max_streams", options.max_streams, 1, kMostStreams);
  if (options.chunk_tokens && *options.chunk_tokens < generation::kPageTokens) {
    fail("chunk_tokens must be at least {}, not {}", generation::kPageTokens,
         *options.chunk_tokens);
  }
  return {new Engine(generation::read_config(path), options), [](const Engine* engine) {
            if (!engine->is_inherited()) delete engine;
          }};
} catch (const std::exception&) {
  rethrow_heap_errors();
}

generation::Sampling sampling_of(const GenerationOptions& options, const generation::Config& config,
                                 std::int64_t vocabulary_size) {
  const bool samples = config.samples || options.top_k || options.top_p || options.seed;
  const double temperature = options.temperature.value_or(samples ? config.temperature : 0);
  const std::int64_t top_k = options.top_k.value_or(config.top_k);
  const double top_p = options.top_p.value_or(config.top_p);
  const double penalty = options.repetition_penalty.value_or(config.repetition_penalty);
  check_range("temperature", temperature, 0, 1e6);
  if (top_k < 0) fail("top_k must not be negative, but is {}", top_k);
  check_range("top_p", top_p, 0, 1);
  check_range("repetition_penalty", penalty, 0.01, 100);
  std::random_device entropy;
  // A GPU may take a far smaller temperature for zero, and divide by it.
  constexpr double kColdest = 1e-20;
  return {.temperature = temperature < kColdest ? 0 : static_cast<float>(temperature),
          .top_k = static_cast<std::int32_t>(std::min(top_k, vocabulary_size)),
          .top_p = static_cast<float>(top_p),
          .repetition_penalty = static_cast<float>(penalty),
          .seed = options.seed ? *options.seed : std::uint64_t{entropy()} << 32U | entropy()};
}

}  // namespace

Generation::Generation(std::shared_ptr<Engine> engine, std::shared_ptr<generation::Outbox> outbox)
    : engine_(std::move(engine)), outbox_(std::move(outbox)) {}

Generation& Generation::operator=(Generation&& other) noexcept {
  if (this == &other) return *this;
  cancel();
  engine_ = std::move(other.engine_);
  outbox_ = std::move(other.outbox_);
  return *this;
}

std::optional<Token> Generation::next() try {
  return outbox_->take();
} catch (const std::exception&) {
  rethrow_heap_errors();
}

bool Generation::ready(std::chrono::nanoseconds patience) const { return outbox_->wait(patience); }

void Generation::cancel() {
  if (outbox_ != nullptr) outbox_->cancel();
}

std::optional<FinishReason> Generation::finish_reason() const { return outbox_->end(); }
std::int64_t Generation::cached_tokens() const { return outbox_->cached_tokens(); }

LanguageModel::LanguageModel(const std::filesystem::path& path, const LanguageModelOptions& options)
    : engine_(open(path, options)) {}

Generation LanguageModel::generate(std::span<const Token> prompt,
                                   const GenerationOptions& options) const try {
  const std::int64_t length = std::ssize(prompt);
  if (prompt.empty()) fail("the prompt is empty");
  if (length >= context_length()) {
    const bool is_cache_smaller = engine_->decoder().pages() < engine_->decoder().context_pages();
    fail("the prompt has {} tokens, but the {} holds {}, the answer included", length,
         is_cache_smaller ? "KV cache (see cache_bytes)" : "model's context", context_length());
  }
  for (const Token token : prompt) {
    if (token >= 0 && token < vocabulary_size()) continue;
    fail("the prompt has the token {}, but the vocabulary has {}", token, vocabulary_size());
  }
  const std::int64_t most = options.max_tokens.value_or(context_length());
  if (most < 1) fail("max_tokens must be positive, not {}", most);
  const auto outbox = std::make_shared<generation::Outbox>();
  engine_->submit({.tokens = {prompt.begin(), prompt.end()},
                   .limit = length + std::min(most, context_length() - length),
                   .sampling = sampling_of(options, engine_->config(), vocabulary_size()),
                   .stop_tokens = options.stop_tokens.value_or(stop_tokens()),
                   .outbox = outbox});
  return {engine_, outbox};
} catch (const std::exception&) {
  rethrow_heap_errors();
}

Device LanguageModel::device() const { return engine_->decoder().device(); }
const std::filesystem::path& LanguageModel::folder() const { return engine_->config().folder; }

std::int64_t LanguageModel::context_length() const {
  const generation::Decoder& decoder = engine_->decoder();
  return std::min(engine_->config().context_length,
                  std::min(decoder.pages(), decoder.context_pages()) * generation::kPageTokens);
}

std::int64_t LanguageModel::vocabulary_size() const { return engine_->decoder().vocabulary_size(); }

const std::vector<Token>& LanguageModel::stop_tokens() const {
  return engine_->config().stop_tokens;
}

std::map<std::string, std::int64_t> LanguageModel::stats() const {
  const generation::Batcher::Stats& stats = engine_->stats();
  return {{"streams_running", stats.streams_running},
          {"streams_waiting", stats.streams_waiting},
          {"pages", engine_->decoder().pages()},
          {"pages_in_use", stats.pages_in_use},
          {"cache_bytes", engine_->decoder().cache_bytes()},
          {"steps", stats.steps},
          {"prompt_tokens", stats.prompt_tokens},
          {"cached_tokens", stats.cached_tokens},
          {"generated_tokens", stats.generated_tokens},
          {"preemptions", stats.preemptions}};
}

std::string LanguageModel::explain() const {
  std::string text;
  engine_->decoder().visit_steps(
      [&](std::string_view title, Program& step, const std::vector<Tensor>& feed) {
        text += fmt::format("{}:\n{}\n", title, to_string(step.profile(feed, {.timed = false})));
      });
  return text;
}

std::uint64_t LanguageModel::wait_for_progress(std::uint64_t seen,
                                               std::chrono::nanoseconds patience) const {
  return engine_->wait_for_progress(seen, patience);
}

}  // namespace roost
