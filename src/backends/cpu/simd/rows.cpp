#include "backends/cpu/simd/rows.h"

#include <algorithm>
#include <cmath>

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/rows.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

constexpr std::int64_t kFloat = kBytes<float>;
constexpr float kLowest = -std::numeric_limits<float>::infinity();

/// Sums `term(offset, lanes)` along a row: in float32 over short stretches, and those in float64.
template <class Term>
HWY_INLINE double sum_along(std::int64_t columns, const Term& term) {
  constexpr std::int64_t kStretch = 64 * kLanes;
  double total = 0;
  for (std::int64_t first = 0; first < columns; first += kStretch) {
    // Two sums take turns, so that an addition need not wait for the one before.
    Floats sum = splat(0);
    Floats other = splat(0);
    for_each_vector(std::min(kStretch, columns - first),
                    [&](std::int64_t column, const auto& lanes) HWY_ATTR {
                      const Floats value = term((first + column) * kFloat, lanes);
                      const Floats next = hn::Add(other, lanes.fill_rest(value, splat(0)));
                      other = sum;
                      sum = next;
                    });
    total += hn::GetLane(hn::SumOfLanes(kFloats, hn::Add(sum, other)));
  }
  return total;
}

/// It may miss a NaN, which then shows in the sum of the exponentials.
template <class Term>
HWY_INLINE float peak_along(std::int64_t columns, const Term& term) {
  Floats peak = splat(kLowest);
  for_each_vector(columns, [&](std::int64_t column, const auto& lanes) HWY_ATTR {
    peak = hn::Max(peak, lanes.fill_rest(term(column * kFloat, lanes), peak));
  });
  return hn::GetLane(hn::MaxOfLanes(kFloats, peak));
}

/// Writes exp(x - peak), and returns the sum.
HWY_INLINE float exponentiate(const std::byte* from, std::byte* to, std::int64_t columns,
                              float peak, float cutoff) {
  return static_cast<float>(
      sum_along(columns, [&](std::int64_t offset, const auto& lanes) HWY_ATTR {
        const Floats below = hn::Sub(lanes.load(from + offset), splat(peak));
        const Floats weight = exp_of_negative(lanes.fill_rest(below, splat(0)), cutoff);
        lanes.store(weight, to + offset);
        return weight;
      }));
}

HWY_INLINE void shift_and_scale(const std::byte* from, std::byte* to, std::int64_t columns,
                                float center, float scale) {
  for_each_vector(columns, [&](std::int64_t column, const auto& lanes) HWY_ATTR {
    const Floats x = lanes.load(from + column * kFloat);
    lanes.store(hn::Mul(hn::Sub(x, splat(center)), splat(scale)), to + column * kFloat);
  });
}

}  // namespace

HWY_FLATTEN void softmax_rows(Block from, MutableBlock to, Extent extent) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const std::byte* in = from.row(row);
    const float peak = peak_along(extent.columns, [&](std::int64_t offset, const auto& lanes)
                                                      HWY_ATTR { return lanes.load(in + offset); });
    const float total = exponentiate(in, to.row(row), extent.columns, peak, kExpUnderflow);
    shift_and_scale(to.row(row), to.row(row), extent.columns, 0, 1 / total);
  }
}

HWY_FLATTEN void extremes_of_rows(Block from, std::byte* to, Extent extent, bool largest) {
  const Floats sign = splat(largest ? 0.0F : -0.0F);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    // Two peaks take turns, so that a comparison need not wait for the one before.
    Floats peak = splat(kLowest);
    Floats other = peak;
    auto nans = hn::FirstN(kFloats, 0);
    for_each_vector(extent.columns, [&](std::int64_t column, const auto& lanes) HWY_ATTR {
      const Floats x = lanes.load(from.row(row) + column * kFloat);
      nans = hn::Or(nans, hn::IsNaN(x));
      const Floats next = hn::Max(other, lanes.fill_rest(hn::Xor(x, sign), other));
      other = peak;
      peak = next;
    });
    const float best = hn::GetLane(hn::Xor(hn::MaxOfLanes(kFloats, hn::Max(peak, other)), sign));
    set_element(to, row,
                hn::AllFalse(kFloats, nans) ? best : std::numeric_limits<float>::quiet_NaN());
  }
}

HWY_FLATTEN void normalize_rows(Block from, MutableBlock to, Extent extent, NormOptions options) {
  const auto mean_along = [&](const auto& term) HWY_ATTR {
    return static_cast<float>(sum_along(extent.columns, term) /
                              static_cast<double>(extent.columns));
  };
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const std::byte* in = from.row(row);
    const auto value = [&](std::int64_t offset, const auto& lanes)
                           HWY_ATTR { return lanes.load(in + offset); };
    const float center = options.centered ? mean_along(value) : 0;
    const float variance = mean_along([&](std::int64_t offset, const auto& lanes) HWY_ATTR {
      const Floats deviation = hn::Sub(value(offset, lanes), splat(center));
      return hn::Mul(deviation, deviation);
    });
    shift_and_scale(in, to.row(row), extent.columns, center,
                    1 / std::sqrt(variance + options.epsilon));
  }
}

HWY_FLATTEN void weigh_rows(MutableBlock scores, Extent extent, float scale, Block bias,
                            OnlineSoftmax* rows) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    std::byte* line = scores.row(row);
    const std::byte* biases = bias.row(row);
    const float highest =
        peak_along(extent.columns, [&](std::int64_t offset, const auto& lanes) HWY_ATTR {
          const Floats added = bias.data == nullptr ? splat(0) : lanes.load(biases + offset);
          const Floats score = hn::MulAdd(lanes.load(line + offset), splat(scale), added);
          lanes.store(score, line + offset);
          return score;
        });
    OnlineSoftmax& running = rows[row];
    const float peak = std::max(running.peak, highest);
    // While every score so far is masked, each weight is 0, and not the NaN of inf - inf.
    const float shift = peak == kLowest ? 0 : peak;
    running.correction = running.peak == kLowest ? 0 : std::exp(running.peak - shift);
    running.peak = peak;
    // Subnormal weights cannot move a sum whose largest weight is 1, but would slow the GEMM.
    running.total = running.total * running.correction +
                    exponentiate(line, line, extent.columns, shift, kExpSubnormal);
  }
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(softmax_rows);
HWY_EXPORT(extremes_of_rows);
HWY_EXPORT(normalize_rows);
HWY_EXPORT(weigh_rows);

void softmax(const Block& from, MutableBlock to, Extent extent) {
  HWY_DYNAMIC_DISPATCH(softmax_rows)(from, to, extent);
}

void extremes(const Block& from, std::byte* to, Extent extent, bool largest) {
  HWY_DYNAMIC_DISPATCH(extremes_of_rows)(from, to, extent, largest);
}

void normalize(const Block& from, MutableBlock to, Extent extent, NormOptions options) {
  HWY_DYNAMIC_DISPATCH(normalize_rows)(from, to, extent, options);
}

void weigh_scores(MutableBlock scores, Extent extent, float scale, const Block& bias,
                  OnlineSoftmax* rows) {
  HWY_DYNAMIC_DISPATCH(weigh_rows)(scores, extent, scale, bias, rows);
}

}  // namespace roost::cpu::simd
#endif
