// An Expression as a list of loops over tiles, with its conversions spelled out.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/block.h"
#include "backends/cpu/simd/chain.h"
#include "graph/schedule.h"

namespace roost::cpu {

using Symbols = std::span<const std::int64_t>;

/// Elements as memory holds them, or widened to their lane type.
enum class Form : std::uint8_t { stored, lanes };

/// One axis of a gather's data.
struct GatherAxis {
  std::int64_t size = 0;
  std::int64_t stride_bytes = 0;
  std::optional<IndexCheck> check;
};

struct Operation {
  static constexpr int kMostOperands = 12;

  enum class Kind : std::uint8_t {
    load,
    index,  // Gives int64.
    literal,
    anchor,
    loop,      // `loop`, or if that is null, `links`.
    displace,  // Adds to int64 byte offsets the step that int64 indices take along `axis`.
    gather,    // A load, displaced by its operand.
    take,      // Both at once, for a gather that has one index, of int32 or int64.
  };

  Kind kind = Kind::loop;
  std::int64_t element_bytes = 0;
  /// Positions of earlier operations.
  std::array<int, kMostOperands> operands{};
  int operand_count = 0;
  /// Which tile of scratch memory it may write.
  int scratch = 0;
  Elementwise loop = nullptr;
  /// What the loop does, if it can be a part of a chain.
  std::vector<simd::Link> links;
  /// Of a load, an index, a gather or a take: its position in Code::accesses.
  int access = 0;
  std::array<std::byte, 8> literal{};
  GatherAxis axis;
};

struct Code {
  /// The last one gives the result.
  std::vector<Operation> operations;
  /// These point into the expression.
  std::vector<const Instruction*> accesses;
  int scratch_count = 0;
};

/// Values convert only when something needs their other form, so what is merely moved keeps its
/// bits.
Code translate(const Expression& expression, Symbols symbols, Form form);

}  // namespace roost::cpu
