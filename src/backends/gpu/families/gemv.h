// A few rows times a constant matrix. A GEMV reads each weight once, so it wins while the rows fit
// on the chip.
#pragma once

#include "backends/gpu/families/family.h"

namespace roost::gpu {

/// How many rows a platform's kernel takes.
struct GemvRows {
  std::int64_t plain = 0;
  std::int64_t quantized = 0;
};
using GemvLimit = GemvRows (*)(DType dtype, std::int64_t depth, const Target& target);

std::optional<Absorbs> match_gemv(Value node, const Target& target, GemvLimit limit);
bool has_become_gemv(const Step& step, const CodegenContext& context, GemvLimit limit);

/// It adopts the steps of the GEMM family that turn out to have few rows.
template <GemvLimit Limit>
constexpr Family gemv_family(decltype(Family::variants) variants,
                             decltype(Family::prepare) prepare = nullptr) {
  return {[](Value node, const Target& target) { return match_gemv(node, target, Limit); },
          variants, prepare,
          [](const Step& step, const CodegenContext& context) {
            return has_become_gemv(step, context, Limit);
          }};
}

/// Writes Left, and Source with kNormalizes, kCentered and kEpsilon, and Result.
void write_gemv_ends(KernelWriter& writer, const Step& step);

}  // namespace roost::gpu
