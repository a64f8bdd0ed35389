#pragma once

#include <span>
#include <vector>

#include "roost/language_model.h"
#include "runtime/program.h"

namespace roost::generation {

struct Sampling {
  /// 0 is greedy.
  float temperature = 0;
  /// 0 keeps all tokens.
  std::int32_t top_k = 0;
  float top_p = 1;
  float repetition_penalty = 1;
  std::uint64_t seed = 0;
};

/// One row of the logits.
struct Draw {
  Sampling sampling;
  std::int32_t slot = 0;
  /// The stream's tokens that the host knows, and its length with any that was just sampled.
  std::span<const Token> known;
  std::int64_t length = 0;
};

/// Chooses tokens on the device. A token follows from its logits, its seed and its position, so the
/// other rows have no say in it.
class Sampler {
 public:
  Sampler(const Device& device, const ProgramOptions& options);

  /// int32 [B], which it also writes to their slots in `latest`. Rows beyond the draws are padding.
  Tensor sample(Tensor logits, std::span<const Draw> draws, const Tensor& latest);
  /// Compiles all that this sampling needs for logits like these, and runs nothing. Thread-safe.
  void compile(const Sampling& sampling, const Tensor& logits, const Tensor& latest);

 private:
  Program& program_for(std::span<const Draw> draws);

  Program penalty_;
  Program greedy_;
  /// For a top_k of up to 128, and for any.
  Program among_few_;
  Program among_all_;
};

}  // namespace roost::generation
