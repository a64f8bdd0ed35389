#include "backends/cpu/simd/depthwise.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/sums-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

template <int kRows, int kVectors>
struct Convolve {
  HWY_FLATTEN static void run(const DepthwiseProduct& product, const Place& place) {
    Sums<kRows, kVectors> sums(place);
    const std::int64_t across = place.column * kBytes<float>;
    const Block image = product.image.from(place.row * product.stride, across);
    const Block weights = product.weights.from(0, across);
    const std::int64_t pitch = image.pitch * product.stride;
    for (const Tap& tap : product.taps) {
      const Block pixels{image.row(tap.pixel), pitch};
      Floats weight[kVectors];
      ROOST_UNROLLED
      for (int vector = 0; vector < kVectors; ++vector) {
        weight[vector] = sums.load(weights.row(tap.index), vector);
      }
      sums.update([&](Floats sum, int row, int vector) HWY_ATTR {
        return hn::MulAdd(sums.load(pixels.row(row), vector), weight[vector], sum);
      });
    }
    sums.store(product.finish, product.to);
  }
};

}  // namespace

void convolve(const DepthwiseProduct& product) { cover<Convolve>(product, product.extent); }

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(convolve);

void multiply_depthwise(const DepthwiseProduct& product) {
  HWY_DYNAMIC_DISPATCH(convolve)(product);
}

}  // namespace roost::cpu::simd
#endif
