#include "backends/cpu/simd/chain.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/chain.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/sums-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

/// Half of the registers. The more vectors there are, the less it costs each to choose a link.
constexpr int kLongRun = 4 * kMaxVectors;
constexpr int kShortRun = kMaxVectors;

/// For numbers in range, which need none of the checks in Highway's conversion.
HWY_INLINE Ints truncated(Floats x) {
#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2
  Ints result;
  asm("vcvttps2dq %1, %0" : "=v"(result.raw) : "v"(x.raw));
  return result;
#else
  return hn::ConvertTo(kInts, x);
#endif
}

/// Neighbouring vectors of one row. Integers are held as the bits of floats.
template <int kVectors, class Lanes>
class Run {
 public:
  HWY_INLINE Run(std::int64_t row, std::int64_t column,
                 const Lanes& lanes)  // NOLINT(*-member-init)
      : row_(row), column_(column), lanes_(lanes) {}

  HWY_INLINE void go(std::span<const Link> links, const Block* operand, MutableBlock to) {
    switch (links.front()) {
      case Link::from_int8: load_bytes<std::int8_t>(*operand); break;
      case Link::from_uint8: load_bytes<std::uint8_t>(*operand); break;
      default: load(*operand);
    }
    for (const Link link : links) apply(link, operand);
    links.back() == Link::to_int8 || links.back() == Link::to_uint8 ? store_bytes(to) : store(to);
  }

 private:
  template <class Visit>
  HWY_INLINE void each(const Visit& visit) {
    ROOST_UNROLLED
    for (int index = 0; index < kVectors; ++index) visit(values_[index], index * kLanes);
  }

  template <class Change>
  HWY_INLINE void map(const Change& change) {
    each([&](Floats& x, std::int64_t /*at*/) HWY_ATTR { x = change(x); });
  }

  /// Calls `visit(x, y)` with each vector and its counterpart in the operand.
  template <class Visit>
  HWY_INLINE void beside(const Block& operand, const Visit& visit) {
    const std::byte* from = operand.from(row_, column_ * kBytes<float>).data;
    if (operand.uniform) {
      const Floats y = from_bits(splat_int(element<std::int32_t>(from)));
      return each([&](Floats& x, std::int64_t /*at*/) HWY_ATTR { visit(x, y); });
    }
    each([&](Floats& x, std::int64_t at)
             HWY_ATTR { visit(x, lanes_.load(from + at * kBytes<float>)); });
  }

  template <class Change>
  HWY_INLINE void combine(const Block& operand, const Change& change) {
    beside(operand, [&](Floats& x, Floats y) HWY_ATTR { x = change(x, y); });
  }

  HWY_INLINE void load(const Block& operand) {
    beside(operand, [](Floats& x, Floats y) HWY_ATTR { x = y; });
  }

  template <class T>
  HWY_INLINE void load_bytes(const Block& operand) {
    const std::byte* from = operand.from(row_, column_).data;
    if (operand.uniform) {
      const Floats y = from_bits(splat_int(element<T>(from)));
      return each([&](Floats& x, std::int64_t /*at*/) HWY_ATTR { x = y; });
    }
    each([&](Floats& x, std::int64_t at)
             HWY_ATTR { x = from_bits(hn::PromoteTo(kInts, lanes_.template load<T>(from + at))); });
  }

  HWY_INLINE void store(MutableBlock to) {
    std::byte* out = to.row(row_) + column_ * kBytes<float>;
    each([&](Floats x, std::int64_t at) HWY_ATTR { lanes_.store(x, out + at * kBytes<float>); });
  }

  HWY_INLINE void store_bytes(MutableBlock to) {
    std::byte* out = to.row(row_) + column_;
    each([&](Floats x, std::int64_t at) HWY_ATTR {
      const auto words = hn::BitCast(Tag<std::uint32_t>(), x);
      lanes_.store(hn::TruncateTo(Tag<std::uint8_t>(), words), out + at);
    });
  }

  template <class T>
  HWY_INLINE void saturate() {
    map([](Floats x) HWY_ATTR {
      // On a NaN, x86 gives the second operand.
      if (!kIsAvx || std::is_signed_v<T>) x = hn::IfThenZeroElse(hn::IsNaN(x), x);
      return from_bits(
          truncated(hn::Min(hn::Max(x, splat(hwy::LimitsMin<T>())), splat(hwy::LimitsMax<T>()))));
    });
  }

  HWY_INLINE void apply(Link link, const Block*& operand) {
    const auto with = [&](const auto& change) HWY_ATTR { combine(*++operand, change); };
    switch (link) {
      case Link::add: return with([](Floats x, Floats y) HWY_ATTR { return hn::Add(x, y); });
      case Link::sub: return with([](Floats x, Floats y) HWY_ATTR { return hn::Sub(x, y); });
      case Link::mul: return with([](Floats x, Floats y) HWY_ATTR { return hn::Mul(x, y); });
      case Link::div: return with([](Floats x, Floats y) HWY_ATTR { return hn::Div(x, y); });
      case Link::min: return with([](Floats x, Floats y) HWY_ATTR { return minimum(x, y); });
      case Link::max: return with([](Floats x, Floats y) HWY_ATTR { return maximum(x, y); });
      case Link::add_int32:
        return with([](Floats x, Floats y)
                        HWY_ATTR { return from_bits(hn::Add(bits_of(x), bits_of(y))); });
      case Link::round: return map([](Floats x) HWY_ATTR { return hn::Round(x); });
      case Link::int32_to_float:
        return map([](Floats x) HWY_ATTR { return hn::ConvertTo(kFloats, bits_of(x)); });
      case Link::to_int8: return saturate<std::int8_t>();
      case Link::to_uint8: return saturate<std::uint8_t>();
      case Link::from_int8:
      case Link::from_uint8: return;
    }
  }

  Floats values_[kVectors];
  std::int64_t row_;
  std::int64_t column_;
  const Lanes& lanes_;
};

}  // namespace

HWY_FLATTEN void run_links(std::span<const Link> links, const Block* operands, MutableBlock to,
                           Extent extent) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    std::int64_t column = 0;
    for (; column + kLongRun * kLanes <= extent.columns; column += kLongRun * kLanes)
      Run<kLongRun, Whole>(row, column, {}).go(links, operands, to);
    for (; column + kShortRun * kLanes <= extent.columns; column += kShortRun * kLanes)
      Run<kShortRun, Whole>(row, column, {}).go(links, operands, to);
    for (; column < extent.columns; column += kLanes) {
      const Partial lanes(std::min(kLanes, extent.columns - column));
      Run<1, Partial>(row, column, lanes).go(links, operands, to);
    }
  }
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(run_links);

void run_chain(std::span<const Link> links, const Block* operands, MutableBlock to, Extent extent) {
  HWY_DYNAMIC_DISPATCH(run_links)(links, operands, to, extent);
}

}  // namespace roost::cpu::simd
#endif
