#include "backends/cpu/simd/panel_gemm.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/panel_gemm.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/panel_gemm-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

struct FloatTerms {
  using Lane = float;
  HWY_INLINE static Floats add(Floats left, Floats right, Floats sum) {
    return hn::MulAdd(left, right, sum);
  }
};

}  // namespace

std::int64_t widest_panel() { return kMaxColumns; }

void multiply(const PanelGemm& job) { multiply_by<FloatTerms>(job); }

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(widest_panel);
HWY_EXPORT(multiply);

std::int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(widest_panel)(); }

void multiply_panel(const PanelGemm& job) { HWY_DYNAMIC_DISPATCH(multiply)(job); }

}  // namespace roost::cpu::simd
#endif
