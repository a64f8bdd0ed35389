// A tile of sums that lives in registers. Included once for each target.
#if defined(ROOST_CPU_SUMS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROOST_CPU_SUMS_INL_H
#undef ROOST_CPU_SUMS_INL_H
#else
#define ROOST_CPU_SUMS_INL_H
#endif

#include <algorithm>
#include <array>

#include "backends/cpu/simd/finish.h"
#include "backends/cpu/simd/vectors-inl.h"

// An array stays in registers only if every loop over it is unrolled.
#define ROOST_UNROLLED _Pragma("GCC unroll 16")

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {

/// Six rows of this many vectors leave registers for one row of weights, and a broadcast.
constexpr int kMaxRows = 6;
constexpr int kMaxVectors = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 4 : 2;
constexpr std::int64_t kMaxColumns = kMaxVectors * kLanes;

/// A part of a result.
struct Place {
  std::int64_t row = 0;
  std::int64_t column = 0;
  std::int64_t columns = 0;
};

/// Lane is float or int32, and is that of the addends too.
template <int kRows, int kVectors, class Lane = float>
class Sums {
 public:
  using Vector = hn::Vec<Tag<Lane>>;

  HWY_INLINE explicit Sums(const Place& place)
      : place_(place), last_(place.columns - (kVectors - 1) * kLanes) {
    update([](Vector /*sum*/, int /*row*/, int /*vector*/)
               HWY_ATTR { return hn::Zero(Tag<Lane>()); });
  }

  /// Replaces each sum with `change(sum, row, vector)`.
  template <class Change>
  HWY_INLINE void update(const Change& change) {
    ROOST_UNROLLED
    for (int row = 0; row < kRows; ++row) {
      ROOST_UNROLLED
      for (int vector = 0; vector < kVectors; ++vector) {
        sums_[row][vector] = change(sums_[row][vector], row, vector);
      }
    }
  }

  /// One vector of a row that is as wide as this tile.
  HWY_INLINE Vector load(const std::byte* row, int vector) const {
    const std::byte* from = row + vector * kVectorBytes;
    return vector + 1 < kVectors ? Whole().load<Lane>(from) : last_.template load<Lane>(from);
  }

  /// `finish` and `to` are those of the whole result.
  HWY_INLINE void store(const Finish& finish, MutableBlock to, int first_addend = 0) {
    const bool scales = std::is_integral_v<Lane> && finish.scale.data != nullptr;
    const std::int64_t across = place_.column * kBytes<float>;
    for (int index = first_addend; index < (scales ? finish.unscaled_addends : finish.addend_count);
         ++index) {
      const Block addend = finish.addends[index].from(place_.row, across);
      update([&](Vector sum, int row, int vector)
                 HWY_ATTR { return hn::Add(sum, load(addend.row(row), vector)); });
    }
    if constexpr (std::is_integral_v<Lane>) {
      if (scales)
        return scaled(finish.scale.from(0, across)).store(finish, to, finish.unscaled_addends);
    } else {
      activate(finish.activation);
    }
    to = to.from(place_.row, across);
    update([&](Vector sum, int row, int vector) HWY_ATTR {
      std::byte* out = to.row(row) + vector * kVectorBytes;
      vector + 1 < kVectors ? Whole().store(sum, out) : last_.store(sum, out);
      return sum;
    });
  }

 private:
  HWY_INLINE Sums<kRows, kVectors> scaled(const Block& scale) const {
    Sums<kRows, kVectors> result(place_);
    Floats factors[kVectors];
    ROOST_UNROLLED
    for (int vector = 0; vector < kVectors; ++vector) {
      factors[vector] =
          scale.uniform ? splat(element<float>(scale.data)) : result.load(scale.data, vector);
    }
    result.update([&](Floats /*zero*/, int row, int vector) HWY_ATTR {
      return hn::Mul(hn::ConvertTo(kFloats, sums_[row][vector]), factors[vector]);
    });
    return result;
  }

  HWY_INLINE void activate(const Activation& activation) {
    using Kind = Activation::Kind;
    if (activation.kind == Kind::none) return;
    const Floats low = splat(activation.low);
    const Floats high = splat(activation.high);
    const auto clamp = [&](Floats x) HWY_ATTR { return at_most(at_least(x, low), high); };
    if (activation.kind == Kind::clamp) {
      return update([&](Floats sum, int /*row*/, int /*vector*/) HWY_ATTR { return clamp(sum); });
    }
    const Floats slope = splat(activation.slope);
    const Floats offset = splat(activation.offset);
    const auto gates = hn::FirstN(kFloats, activation.kind == Kind::gate ? kLanes : 0);
    update([&](Floats sum, int /*row*/, int /*vector*/) HWY_ATTR {
      const Floats ramp = clamp(hn::MulAdd(sum, slope, offset));
      return hn::IfThenElse(gates, hn::Mul(ramp, sum), ramp);
    });
  }

  Vector sums_[kRows][kVectors];
  Place place_;
  Partial last_;
};

/// Covers a result with calls of Kernel<rows, vectors>::run(work, place). The tiles are of nearly
/// equal height, because a low one has too few sums to keep the multipliers busy.
template <template <int, int> class Kernel, class Work, int... kIndex>
HWY_INLINE void cover(const Work& work, Extent extent,
                      std::integer_sequence<int, kIndex...> /*indices*/) {
  using Run = void (*)(const Work&, const Place&);
  static constexpr Run kRuns[] = {
      Kernel<kIndex / kMaxVectors + 1, kIndex % kMaxVectors + 1>::run...};
  const std::int64_t tiles = divide_up(extent.rows, kMaxRows);
  const std::int64_t height = tiles == 1 ? extent.rows : extent.rows / tiles;
  const std::int64_t taller = extent.rows - height * tiles;
  for (std::int64_t tile = 0, row = 0; tile < tiles; ++tile) {
    const std::int64_t rows = height + (tile < taller ? 1 : 0);
    for (std::int64_t column = 0; column < extent.columns; column += kMaxColumns) {
      const std::int64_t columns = std::min(kMaxColumns, extent.columns - column);
      kRuns[(rows - 1) * kMaxVectors + (columns - 1) / kLanes](work, {row, column, columns});
    }
    row += rows;
  }
}

template <template <int, int> class Kernel, class Work>
HWY_INLINE void cover(const Work& work, Extent extent) {
  cover<Kernel>(work, extent, std::make_integer_sequence<int, kMaxRows * kMaxVectors>());
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
