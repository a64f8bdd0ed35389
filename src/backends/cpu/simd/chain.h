// Cheap operations that follow each other, applied to vectors while they stay in registers. Each
// gives the bits that it would give alone.
#pragma once

#include <span>

#include "backends/cpu/block.h"

namespace roost::cpu::simd {

enum class Link : std::uint8_t {
  // These take one more operand. All but the last work on float32.
  add,
  sub,
  mul,
  div,
  min,
  max,
  add_int32,
  // These take none.
  round,
  int32_to_float,
  // From float32, truncating, with what lies outside at the ends and NaN at 0. Bytes stay in
  // 32-bit lanes until they are stored.
  to_int8,
  to_uint8,
  from_int8,
  from_uint8,
};

constexpr bool takes_operand(Link link) { return link <= Link::add_int32; }

/// The first operand goes through the links, which take the others in turn. `to` may be an operand.
void run_chain(std::span<const Link> links, const Block* operands, MutableBlock to, Extent extent);

}  // namespace roost::cpu::simd
