// Include before any Highway header. Kernels are compiled for AVX-512, AVX2, NEON and a baseline.
// They keep vectors in arrays, which the sizeless vectors of SVE and RISC-V do not allow.
#pragma once

#define HWY_DISABLED_TARGETS \
  (HWY_SSSE3 | HWY_SSE4 | HWY_AVX3_DL | HWY_SVE | HWY_SVE2 | HWY_SVE_256 | HWY_SVE2_128 | HWY_RVV)
