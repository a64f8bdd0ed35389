// Turns an ordinary decoder into one step of many streams over a paged cache.
//
// The model is traced as a batch that is padded on the left, so that every stream ends at the last
// key. Its mask, positions and windows then mean what they always do. Each Concat of a past becomes
// a Scatter into a pool and a gather from it, which attention takes over as its page table.
#pragma once

#include <atomic>

#include "runtime/generation/ports.h"
#include "runtime/program.h"

namespace roost::generation {

/// The inputs of a step, all int32 but the pools.
enum StepInput : std::uint8_t {
  kIds,     // [B, S], padded on the left. kLastSampled stands for the stream's entry in kLatest.
  kRows,    // [B, kRowFields]
  kTables,  // [B, W]: pages, for more than S tokens and more than any stream's length.
  kLatest,  // [slots]: the token that was last sampled for each.
  kPools,   // For each Past: [heads, rows, features], or [slots, ...] of a state.
};
enum RowField : std::uint8_t { kLength, kNewTokens, kSlot, kRowFields };

constexpr Token kLastSampled = -1;

/// No stream has these, which are rows of page 0 and slots. Padding reads the first, and writes to
/// the second.
constexpr std::int32_t kZeros = 0;
constexpr std::int32_t kDiscarded = 1;
constexpr std::int32_t kReservedSlots = 2;

/// `ids` [B, N], with the token of each row's slot [B] in the place of kLastSampled.
Value with_last_sampled(Value ids, Value latest, Value slots);

/// Gives the logits [B, V] of each stream's last token.
///
/// A model may take another branch from some length on, as Phi-3 does for its rotary tables. Short
/// streams would then take it beside a long one, so each trace lowers `most_pages` to keep off it.
Tracer paged_tracer(const onnx::Model& model, const Ports& ports,
                    std::atomic<std::int64_t>& most_pages);

}  // namespace roost::generation
