// x86's products of the narrow integers in 32-bit words. Of bytes, the left ones are unsigned.
// Included once for each target.
#if defined(ROOST_CPU_WORD_TERMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROOST_CPU_WORD_TERMS_INL_H
#undef ROOST_CPU_WORD_TERMS_INL_H
#else
#define ROOST_CPU_WORD_TERMS_INL_H
#endif

#include <array>

#include "backends/cpu/simd/vectors-inl.h"

namespace roost::cpu::simd::HWY_NAMESPACE {
constexpr int kWordBits = 32;
}

#if HWY_ARCH_X86_64 && (HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2)

#include <cpuid.h>

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {

// Highway 1.0 has none of these instructions. As assembly, VNNI needs no target of its own, and
// the compiler cannot regroup the sums into more registers than there are.

struct PairTerms {
  using Lane = std::int32_t;
  HWY_INLINE static Ints add(Ints left, Ints right, Ints sum) {
    Ints products;
    asm("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(left.raw), "v"(right.raw));
    return sum;
  }
};

struct QuadTerms {
  using Lane = std::int32_t;
  HWY_INLINE static Ints add(Ints left, Ints right, Ints sum) {
    Ints products;
#if HWY_TARGET == HWY_AVX3
    const Ints ones = splat_int(0x10001);
#define ROOST_ONES "v"(ones.raw)
#else  // Sixteen registers leave none for the ones.
    alignas(kVectorBytes) static constexpr std::array<std::int16_t, 16> kOnes = {
        1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
#define ROOST_ONES "m"(kOnes)
#endif
    asm("vpmaddubsw %3, %2, %1\n vpmaddwd %4, %1, %1\n vpaddd %1, %0, %0"
        : "+v"(sum.raw), "=&v"(products.raw)
        : "v"(left.raw), "v"(right.raw), ROOST_ONES);
#undef ROOST_ONES
    return sum;
  }
};

struct VnniTerms {
  using Lane = std::int32_t;
  HWY_INLINE static Ints add(Ints left, Ints right, Ints sum) {
#if HWY_TARGET == HWY_AVX3
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#else
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
#endif
    return sum;
  }
};

inline bool asks_for_vnni() {
  constexpr unsigned kFeatureLeaf = 7;
  constexpr bool kWide = HWY_TARGET == HWY_AVX3;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  __get_cpuid_count(kFeatureLeaf, kWide ? 0 : 1, &eax, &ebx, &ecx, &edx);
  return (kWide ? ecx & bit_AVX512VNNI : eax & bit_AVXVNNI) != 0;
}

inline bool quads_saturate() {
  static const bool has_vnni = asks_for_vnni();
  return !has_vnni;
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
#endif
