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
  HWY_FLATTEN static void run(const DepthwiseJob& job, const Place& place) {
    Sums<kRows, kVectors> sums(place);
    const std::int64_t across = place.column * kBytes<float>;
    const Block image = job.image.from(place.row * job.stride, across);
    const Block weights = job.weights.from(0, across);
    const std::int64_t pitch = image.pitch * job.stride;
    for (const Tap& tap : job.taps) {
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
    sums.store(job.finish, job.to);
  }
};

/// With these, the sums and one line of the widest window's weights fill the registers.
constexpr int kSlidPixels = 7;
constexpr int kSlidVectors = kMaxVectors / 2;

template <int kSize, int kStride, int kVectors>
HWY_INLINE void slide_tile(const DepthwiseJob& job, const LineWindow& window, const Place& place) {
  constexpr int kSpan = (kSlidPixels - 1) * kStride + kSize;
  const std::int64_t origin = window.origin + place.row * kStride;
  const std::int64_t begin = std::clamp<std::int64_t>(-origin, 0, kSpan);
  const std::int64_t end = std::clamp<std::int64_t>(window.width - origin, begin, kSpan);
  const unsigned inside = (1U << end) - (1U << begin);
  const std::int64_t across = place.column * kBytes<float>;
  Sums<kSlidPixels, kVectors> sums(place);
  for (const Tap& line : job.taps) {
    const Block weights = job.weights.from(line.index * kSize, across);
    Floats weight[kSize][kVectors];
    ROOST_UNROLLED
    for (int index = 0; index < kSize * kVectors; ++index) {
      weight[index / kVectors][index % kVectors] =
          sums.load(weights.row(index / kVectors), index % kVectors);
    }
    const std::byte* cell = job.image.row(line.pixel * window.width + origin + begin) + across;
#pragma GCC unroll 32
    for (int position = 0; position < kSpan; ++position) {
      if (HWY_UNLIKELY((inside >> position & 1U) == 0)) continue;
      Floats pixel[kVectors];
      ROOST_UNROLLED
      for (int vector = 0; vector < kVectors; ++vector) pixel[vector] = sums.load(cell, vector);
      cell += job.image.pitch;
      sums.update([&](Floats sum, int row, int vector) HWY_ATTR {
        const int tap = position - row * kStride;
        return tap >= 0 && tap < kSize ? hn::MulAdd(pixel[vector], weight[tap][vector], sum) : sum;
      });
    }
  }
  sums.store(job.finish, job.to);
}

// The last tile moves back to fit, and computes some pixels again.
template <int kSize, int kStride>
HWY_FLATTEN void slide_line(const DepthwiseJob& job, const LineWindow& window) {
  const auto [pixels, channels] = job.extent;
  for (std::int64_t pixel = 0; pixel < pixels; pixel += kSlidPixels) {
    for (std::int64_t channel = 0; channel < channels; channel += kSlidVectors * kLanes) {
      const Place place{std::min(pixel, pixels - kSlidPixels), channel,
                        std::min(kSlidVectors * kLanes, channels - channel)};
      if (kSlidVectors == 1 || place.columns <= kLanes) {
        slide_tile<kSize, kStride, 1>(job, window, place);
      } else {
        slide_tile<kSize, kStride, kSlidVectors>(job, window, place);
      }
    }
  }
}

template <int kSize>
void slide_line(const DepthwiseJob& job, const LineWindow& window) {
  job.stride == 1 ? slide_line<kSize, 1>(job, window) : slide_line<kSize, 2>(job, window);
}

}  // namespace

void convolve(const DepthwiseJob& job) { cover<Convolve>(job, job.extent); }

bool slides(std::int64_t size, std::int64_t stride, std::int64_t pixels) {
  return kLanes > 1 && (size == 3 || size == 5 || size == 7) && stride <= 2 &&
         pixels >= kSlidPixels;
}

void slide(const DepthwiseJob& job, const LineWindow& window) {
  if constexpr (kLanes > 1) {
    if (window.size == 3) return slide_line<3>(job, window);
    window.size == 5 ? slide_line<5>(job, window) : slide_line<7>(job, window);
  }
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(convolve);
HWY_EXPORT(slides);
HWY_EXPORT(slide);

void multiply_depthwise(const DepthwiseJob& job) { HWY_DYNAMIC_DISPATCH(convolve)(job); }

bool can_slide(std::int64_t size, std::int64_t stride, std::int64_t pixels) {
  return HWY_DYNAMIC_DISPATCH(slides)(size, stride, pixels);
}

void slide_depthwise(const DepthwiseJob& job, const LineWindow& window) {
  HWY_DYNAMIC_DISPATCH(slide)(job, window);
}

}  // namespace roost::cpu::simd
#endif
