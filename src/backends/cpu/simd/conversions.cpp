#include "backends/cpu/simd/conversions.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/conversions.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

using Halves = hn::Vec<Tag<std::uint16_t>>;

HWY_INLINE Halves low_halves(Ints x) {
  return hn::DemoteTo(Tag<std::uint16_t>(), hn::And(x, splat_int(0xFFFF)));
}

#if HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2

HWY_INLINE Floats from_float16(Halves x) {
  return hn::PromoteTo(kFloats, hn::BitCast(Tag<hwy::float16_t>(), x));
}

HWY_INLINE Halves to_float16(Floats x) {
  return hn::BitCast(Tag<std::uint16_t>(), hn::DemoteTo(Tag<hwy::float16_t>(), x));
}

#else  // Highway's own fallbacks neither round nor keep infinities.

HWY_INLINE Floats from_float16(Halves x) {
  const Ints bits = hn::PromoteTo(kInts, x);
  const Ints size = hn::ShiftLeft<13>(hn::And(bits, splat_int(0x7FFF)));
  const Ints finite = bits_of(hn::Mul(from_bits(size), splat(0x1p112F)));
  const Ints exponent = hn::IfThenElseZero(hn::Gt(size, splat_int(0x7BFF << 13)),  //
                                           splat_int(0x7F800000));
  const Ints sign = hn::ShiftLeft<31>(hn::ShiftRight<15>(bits));
  return from_bits(hn::Or(hn::Or(finite, exponent), sign));
}

HWY_INLINE Halves to_float16(Floats x) {
  const Ints size = bits_of(hn::Abs(x));
  // Adding a half rounds to the spacing of the subnormals.
  const Ints subnormal = hn::Sub(bits_of(hn::Add(hn::Abs(x), splat(0.5F))), bits_of(splat(0.5F)));
  const Ints odd = hn::And(hn::ShiftRight<13>(size), splat_int(1));
  const Ints normal =
      hn::ShiftRight<13>(hn::Add(hn::Add(size, splat_int(0xFFF - (112 << 23))), odd));
  Ints bits = hn::IfThenElse(hn::Lt(size, bits_of(splat(0x1p-14F))), subnormal,
                             hn::Min(normal, splat_int(0x7C00)));
  bits = hn::IfThenElse(hn::RebindMask(kInts, hn::IsNaN(x)), splat_int(0x7E00), bits);
  return low_halves(hn::Or(bits, hn::And(hn::ShiftRight<16>(bits_of(x)), splat_int(0x8000))));
}

#endif

HWY_INLINE Halves to_bfloat16(Floats x) {
  const Ints bits = bits_of(x);
  const Ints odd = hn::And(hn::ShiftRight<16>(bits), splat_int(1));
  const Ints rounded = hn::Add(hn::Add(bits, splat_int(0x7FFF)), odd);
  const Ints quiet = hn::Or(bits, splat_int(0x400000));
  return low_halves(
      hn::ShiftRight<16>(hn::IfThenElse(hn::RebindMask(kInts, hn::IsNaN(x)), quiet, rounded)));
}

template <class T>
Elementwise promotion_loop() {
  return vector_loop<T>([](auto x) HWY_ATTR { return hn::PromoteTo(kInts, x); });
}

#if HWY_TARGET == HWY_SCALAR
constexpr std::int64_t kSquare = 1;

HWY_INLINE void transpose_square(const Block& from, MutableBlock to) {
  set_element(to.data, 0, element<std::uint32_t>(from.data));
}
#else
constexpr std::int64_t kSquare = 4;

HWY_INLINE void transpose_square(const Block& from, MutableBlock to) {
  const hn::Full128<std::uint32_t> words;
  const hn::Full128<std::uint64_t> pairs;
  const auto load = [&](int row) HWY_ATTR {
    return hn::LoadU(words, reinterpret_cast<const std::uint32_t*>(from.row(row)));
  };
  const auto store = [&](int row, auto top, auto bottom) HWY_ATTR {
    const auto a = hn::BitCast(pairs, top);
    const auto b = hn::BitCast(pairs, bottom);
    hn::StoreU(hn::InterleaveLower(pairs, a, b), pairs,
               reinterpret_cast<std::uint64_t*>(to.row(row)));
    hn::StoreU(hn::InterleaveUpper(pairs, a, b), pairs,
               reinterpret_cast<std::uint64_t*>(to.row(row + 1)));
  };
  const auto a = load(0);
  const auto b = load(1);
  const auto c = load(2);
  const auto d = load(3);
  store(0, hn::InterleaveLower(words, a, b), hn::InterleaveLower(words, c, d));
  store(2, hn::InterleaveUpper(words, a, b), hn::InterleaveUpper(words, c, d));
}
#endif

}  // namespace

Elementwise find_widening_loop(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return vector_loop<std::uint16_t>([](auto x) HWY_ATTR { return from_float16(x); });
    case DType::bfloat16:
      return vector_loop<std::uint16_t>(
          [](auto x) HWY_ATTR { return hn::ShiftLeft<16>(hn::PromoteTo(kInts, x)); });
    case DType::int8: return promotion_loop<std::int8_t>();
    case DType::uint8: return promotion_loop<std::uint8_t>();
    case DType::int16: return promotion_loop<std::int16_t>();
    case DType::uint16: return promotion_loop<std::uint16_t>();
    default:
      return vector_loop<std::uint8_t>(
          [](auto x) HWY_ATTR { return hn::Min(hn::PromoteTo(kInts, x), splat_int(1)); });
  }
}

Elementwise find_narrowing_loop(DType dtype) {
  switch (dtype) {
    case DType::float16: return vector_loop<float>([](auto x) HWY_ATTR { return to_float16(x); });
    case DType::bfloat16: return vector_loop<float>([](auto x) HWY_ATTR { return to_bfloat16(x); });
    case DType::int16:
    case DType::uint16:
      return vector_loop<std::int32_t>([](auto x) HWY_ATTR { return low_halves(x); });
    default:
      return vector_loop<std::int32_t>([](auto x) HWY_ATTR {
        return hn::DemoteTo(Tag<std::uint8_t>(), hn::And(x, splat_int(0xFF)));
      });
  }
}

Elementwise find_cast_loop(DType from, DType to) {
  if (from == DType::int32 && to == DType::float32) {
    return vector_loop<std::int32_t>([](auto x) HWY_ATTR { return hn::ConvertTo(kFloats, x); });
  }
  if (from == DType::float32 && to == DType::int32 && kLanes > 1) {
    return vector_loop<float>(
        [](auto x) HWY_ATTR { return hn::ConvertTo(kInts, hn::IfThenZeroElse(hn::IsNaN(x), x)); });
  }
  return nullptr;
}

HWY_FLATTEN void transpose(Block from, MutableBlock to, Extent extent) {
  constexpr std::int64_t kWord = kBytes<std::uint32_t>;
  // The planes of a colour image are too few for a square.
  if (extent.columns == 3 && to.pitch == 3 * kWord) {
    for (; extent.rows >= kLanes; extent.rows -= kLanes) {
      const auto plane = [&](int index)
                             HWY_ATTR { return Whole().load<std::uint32_t>(from.row(index)); };
      hn::StoreInterleaved3(plane(0), plane(1), plane(2), Tag<std::uint32_t>(),
                            reinterpret_cast<std::uint32_t*>(to.data));
      from.data += kVectorBytes;
      to = to.from(kLanes);
    }
  }
  const Extent whole{extent.rows / kSquare * kSquare, extent.columns / kSquare * kSquare};
  for (std::int64_t column = 0; column < whole.columns; column += kSquare) {
    for (std::int64_t row = 0; row < whole.rows; row += kSquare) {
      transpose_square({from.row(column) + row * kWord, from.pitch}, to.from(row, column * kWord));
    }
  }
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    for (std::int64_t column = row < whole.rows ? whole.columns : 0; column < extent.columns;
         ++column) {
      set_element(to.row(row), column, element<std::uint32_t>(from.row(column), row));
    }
  }
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(find_widening_loop);
HWY_EXPORT(find_narrowing_loop);
HWY_EXPORT(find_cast_loop);
HWY_EXPORT(transpose);

Elementwise widening_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_widening_loop)(dtype); }

Elementwise narrowing_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_narrowing_loop)(dtype); }

Elementwise cast_loop(DType from, DType to) {
  return HWY_DYNAMIC_DISPATCH(find_cast_loop)(from, to);
}

void transpose_words(const Block& from, MutableBlock to, Extent extent) {
  HWY_DYNAMIC_DISPATCH(transpose)(from, to, extent);
}

}  // namespace roost::cpu::simd
#endif
