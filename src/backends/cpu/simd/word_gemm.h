// Products of narrow integers. A 32-bit word holds consecutive terms of the depth, so a
// PanelGemm over words has the geometry of one over float32. Its sums are int32, and exact.
#pragma once

#include "backends/cpu/simd/panel_gemm.h"

namespace roost::cpu::simd {

/// With 2 terms, int16 times int16. With 4, uint8 on the left times int8 on the right.
PanelMultiplier word_multiplier(int terms);

/// Without VNNI, x86 adds each two products of bytes in 16 bits. They cannot saturate there if the
/// right ones lie within this distance of zero.
constexpr int kUnsaturatedByte = 64;
bool byte_products_may_saturate();

/// Each `terms` rows of int32 lanes become one row of words. The extent is that of `to`.
void join_into_words(const Block& from, int terms, MutableBlock to, Extent extent);

}  // namespace roost::cpu::simd
