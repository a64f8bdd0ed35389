#include "backends/cpu/simd/coded_dots.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/coded_dots.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

// Adds the products of one group of bytes.
template <int kBits>
HWY_INLINE Floats add_group(Floats sum, const std::byte* codes, const float* vector, Floats zero) {
  for (std::int64_t at = 0; at < kCodeGroupBytes; at += kLanes) {
    Ints fields = hn::PromoteTo(
        kInts, hn::LoadU(Tag<std::uint8_t>(), reinterpret_cast<const std::uint8_t*>(codes) + at));
#pragma GCC unroll 4
    for (int field = 0; field < 8 / kBits; ++field) {
      const Ints code =
          field + 1 == 8 / kBits ? fields : hn::And(fields, splat_int((1 << kBits) - 1));
      sum = hn::MulAdd(hn::Sub(hn::ConvertTo(kFloats, code), zero),
                       hn::LoadU(kFloats, vector + field * kCodeGroupBytes + at), sum);
      fields = hn::ShiftRight<kBits>(fields);
    }
  }
  return sum;
}

// With kGroups at 0, the number of groups in a block is known only at run time.
template <int kBits, int kGroups, bool kHasZeros>
HWY_FLATTEN void dots_of(const CodedDots& dots) {
  constexpr std::int64_t kPrefetchBytes = 2048;
  const std::int64_t groups = kGroups > 0 ? kGroups : dots.block_bytes / kCodeGroupBytes;
  const std::int64_t blocks = dots.blocks;
  for (std::int64_t line = 0; line < dots.lines; ++line) {
    const std::byte* codes = dots.codes.row(line);
    const std::byte* scales = dots.scales.row(line);
    const std::byte* zeros = kHasZeros ? dots.zero_points->row(line) : nullptr;
    const float* vector = dots.vector;
    Floats total = splat(0);
    for (std::int64_t block = 0; block < blocks; ++block) {
      const Floats zero = splat(kHasZeros ? element<float>(zeros, block) : 1 << (kBits - 1));
      Floats sum = splat(0);
      hwy::Prefetch(codes + kPrefetchBytes);
      for (std::int64_t group = 0; group < groups; ++group) {
        sum = add_group<kBits>(sum, codes, vector, zero);
        codes += kCodeGroupBytes;
        vector += kCodeGroupBytes * 8 / kBits;
      }
      total = hn::MulAdd(sum, splat(element<float>(scales, block)), total);
    }
    set_element(dots.to, line, hn::GetLane(hn::SumOfLanes(kFloats, total)));
  }
}

template <int kBits, int kGroups>
void dots_of(const CodedDots& dots) {
  dots.zero_points ? dots_of<kBits, kGroups, true>(dots) : dots_of<kBits, kGroups, false>(dots);
}

}  // namespace

void dot_lines(const CodedDots& dots) {
  if (dots.bits == 2) return dots_of<2, 0>(dots);
  if (dots.bits == 8) return dots_of<8, 0>(dots);
  dots.block_bytes == kCodeGroupBytes ? dots_of<4, 1>(dots) : dots_of<4, 0>(dots);
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(dot_lines);

void coded_dots(const CodedDots& dots) { HWY_DYNAMIC_DISPATCH(dot_lines)(dots); }

}  // namespace roost::cpu::simd
#endif
