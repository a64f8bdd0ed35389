#include "backends/cpu/simd/word_gemm.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/word_gemm.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/panel_gemm-inl.h"
#include "backends/cpu/simd/word_terms-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

#if HWY_ARCH_X86_64 && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2)

PanelMultiplier quad_multiplier() {
  return quads_saturate() ? multiply_by<QuadTerms> : multiply_by<VnniTerms>;
}

#else

template <int kTerms, bool kLeftIsSigned>
struct PortableTerms {
  using Lane = std::int32_t;
  static constexpr int kBits = kWordBits / kTerms;

  // From the highest field down, which an arithmetic shift extends.
  HWY_INLINE static Ints add(Ints left, Ints right, Ints sum) {
    for (int term = 0; term < kTerms; ++term) {
      Ints factor = hn::ShiftRight<kWordBits - kBits>(left);
      if (!kLeftIsSigned) factor = hn::And(factor, splat_int((1 << kBits) - 1));
      sum = hn::Add(sum, hn::Mul(factor, hn::ShiftRight<kWordBits - kBits>(right)));
      left = hn::ShiftLeft<kBits>(left);
      right = hn::ShiftLeft<kBits>(right);
    }
    return sum;
  }
};

using PairTerms = PortableTerms<2, true>;

bool quads_saturate() { return false; }

PanelMultiplier quad_multiplier() { return multiply_by<PortableTerms<4, false> >; }

#endif

template <int kTerms>
HWY_FLATTEN void join_rows(Block from, MutableBlock to, Extent extent) {
  constexpr int kBits = kWordBits / kTerms;
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for_each_vector(extent.columns, [&](std::int64_t column, const auto& lanes) HWY_ATTR {
      const std::int64_t across = column * kBytes<std::int32_t>;
      Ints word = splat_int(0);
      ROOST_UNROLLED
      for (int term = kTerms - 1; term >= 0; --term) {
        const Ints field =
            lanes.template load<std::int32_t>(from.row(row * kTerms + term) + across);
        word = hn::Or(hn::ShiftLeft<kBits>(word), hn::And(field, splat_int((1 << kBits) - 1)));
      }
      lanes.store(word, to.row(row) + across);
    });
  }
}

}  // namespace

PanelMultiplier find_multiplier(int terms) {
  return terms == 2 ? multiply_by<PairTerms> : quad_multiplier();
}

bool may_saturate() { return quads_saturate(); }

void join(const Block& from, int terms, MutableBlock to, Extent extent) {
  terms == 2 ? join_rows<2>(from, to, extent) : join_rows<4>(from, to, extent);
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(find_multiplier);
HWY_EXPORT(may_saturate);
HWY_EXPORT(join);

PanelMultiplier word_multiplier(int terms) { return HWY_DYNAMIC_DISPATCH(find_multiplier)(terms); }

bool byte_products_may_saturate() { return HWY_DYNAMIC_DISPATCH(may_saturate)(); }

void join_into_words(const Block& from, int terms, MutableBlock to, Extent extent) {
  HWY_DYNAMIC_DISPATCH(join)(from, terms, to, extent);
}

}  // namespace roost::cpu::simd
#endif
