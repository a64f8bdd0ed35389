// Vectors of 32-bit lanes, and loops over them. Included once for each target.
#if defined(ROOST_CPU_VECTORS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROOST_CPU_VECTORS_INL_H
#undef ROOST_CPU_VECTORS_INL_H
#else
#define ROOST_CPU_VECTORS_INL_H
#endif

#include <type_traits>
#include <utility>

#include "backends/cpu/block.h"
#include "backends/cpu/simd/targets.h"
// clang-format off
#include <hwy/cache_control.h>
#include <hwy/highway.h>
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr bool kIsAvx = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<std::int32_t> kInts;
using Floats = hn::Vec<hn::ScalableTag<float>>;
using Ints = hn::Vec<hn::ScalableTag<std::int32_t>>;
constexpr std::int64_t kLanes = hn::MaxLanes(kFloats);
constexpr std::int64_t kVectorBytes = kLanes * kBytes<float>;

/// As many lanes of T as there are in Floats.
template <class T>
using Tag = hn::Rebind<T, hn::ScalableTag<float>>;

HWY_INLINE Floats splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Ints splat_int(std::int32_t value) { return hn::Set(kInts, value); }
HWY_INLINE Ints bits_of(Floats x) { return hn::BitCast(kInts, x); }
HWY_INLINE Floats from_bits(Ints x) { return hn::BitCast(kFloats, x); }

/// Unlike hn::Min and hn::Max, these let NaN win on every target.
HWY_INLINE Floats minimum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Floats maximum(Floats a, Floats b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}

/// The same for a bound that is not NaN. On a NaN, x86 gives the second operand.
HWY_INLINE Floats at_least(Floats x, Floats bound) {
  return kIsAvx ? hn::Max(bound, x) : maximum(x, bound);
}
HWY_INLINE Floats at_most(Floats x, Floats bound) {
  return kIsAvx ? hn::Min(bound, x) : minimum(x, bound);
}

/// Moves whole vectors.
struct Whole {
  template <class T = float>
  HWY_INLINE auto load(const std::byte* from) const {
    return hn::LoadU(Tag<T>(), reinterpret_cast<const T*>(from));
  }
  template <class Vector>
  HWY_INLINE void store(Vector value, std::byte* to) const {
    using T = hn::TFromV<Vector>;
    hn::StoreU(value, Tag<T>(), reinterpret_cast<T*>(to));
  }
  HWY_INLINE Floats fill_rest(Floats value, Floats /*filler*/) const { return value; }
};

/// Moves the first few lanes, and touches no memory past them. The others load as zero.
class Partial {
 public:
  HWY_INLINE explicit Partial(std::int64_t count)
      : mask_(hn::FirstN(kFloats, count)), count_(count) {}

  template <class T = float>
  HWY_INLINE auto load(const std::byte* from) const {
    if constexpr (kIsAvx && sizeof(T) == sizeof(float)) {
      return hn::BitCast(Tag<T>(),
                         hn::MaskedLoad(mask_, kFloats, reinterpret_cast<const float*>(from)));
    } else {
      if (count_ == kLanes) return Whole().load<T>(from);
      std::byte lanes[kLanes * sizeof(T)] = {};
      std::memcpy(lanes, from, count_ * sizeof(T));
      return Whole().load<T>(lanes);
    }
  }

  template <class Vector>
  HWY_INLINE void store(Vector value, std::byte* to) const {
    using T = hn::TFromV<Vector>;
    if (count_ == kLanes) {
      Whole().store(value, to);
    } else if constexpr (kIsAvx && sizeof(T) == sizeof(float)) {
      hn::BlendedStore(hn::BitCast(kFloats, value), mask_, kFloats, reinterpret_cast<float*>(to));
    } else {
      std::byte lanes[kLanes * sizeof(T)];
      Whole().store(value, lanes);
      std::memcpy(to, lanes, count_ * sizeof(T));
    }
  }

  HWY_INLINE Floats fill_rest(Floats value, Floats filler) const {
    return hn::IfThenElse(mask_, value, filler);
  }

 private:
  hn::Mask<Tag<float>> mask_;
  std::int64_t count_;
};

/// Calls `visit(column, lanes)` along a row, where `lanes` is a Whole, or at the end a Partial.
template <class Visit>
HWY_INLINE void for_each_vector(std::int64_t columns, const Visit& visit) {
  std::int64_t column = 0;
  for (; column + kLanes <= columns; column += kLanes) visit(column, Whole());
  if (column < columns) visit(column, Partial(columns - column));
}

/// One row of an operand. A uniform one is read over and over from `spare`.
template <class T>
class VectorReader {
 public:
  HWY_INLINE VectorReader(const Block& block, std::int64_t row, std::byte* spare)
      : data_(block.row(row)), mask_(block.uniform ? 0 : -1) {
    if (!block.uniform) return;
    Whole().store(hn::Set(Tag<T>(), element<T>(data_)), spare);
    data_ = spare;
  }

  template <class Lanes>
  HWY_INLINE auto read(std::int64_t column, const Lanes& lanes) const {
    return lanes.template load<T>(data_ + (column & mask_) * kBytes<T>);
  }

 private:
  const std::byte* data_;
  std::int64_t mask_;
};

template <class Function, class... Reader>
HWY_INLINE void apply_to_row(std::byte* to, std::int64_t columns, const Reader... readers) {
  for_each_vector(columns, [&](std::int64_t column, const auto& lanes) HWY_ATTR {
    const auto result = Function{}(readers.read(column, lanes)...);
    lanes.store(result, to + column * kBytes<hn::TFromV<std::decay_t<decltype(result)>>>);
  });
}

template <class Function, class Indices, class... Operand>
struct VectorLoop;

template <class Function, std::size_t... Index, class... Operand>
struct VectorLoop<Function, std::index_sequence<Index...>, Operand...> {
  HWY_FLATTEN static void run(const Block* operands, MutableBlock to, Extent extent) {
    const Block blocks[] = {operands[Index]...};
    HWY_ALIGN std::byte spare[sizeof...(Operand)][kVectorBytes];
    for (std::int64_t row = 0; row < extent.rows; ++row) {
      apply_to_row<Function>(to.row(row), extent.columns,
                             VectorReader<Operand>(blocks[Index], row, spare[Index])...);
    }
  }
};

/// The loop over a lambda that captures nothing and takes vectors of these types.
template <class... Operand, class Function>
Elementwise vector_loop(Function /*function*/) {
  return VectorLoop<Function, std::index_sequence_for<Operand...>, Operand...>::run;
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
