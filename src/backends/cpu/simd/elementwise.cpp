#include "backends/cpu/simd/elementwise.h"

#include "graph/ops.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/elementwise.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/math-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

using Int = std::int32_t;

template <class Mask>
HWY_INLINE Ints truth(Mask mask) {
  return hn::IfThenElseZero(hn::RebindMask(kInts, mask), splat_int(1));
}

/// The functions that are spelled alike for floats and integers.
template <class T>
Elementwise common_loop(Function function) {
  const auto unary = [](auto vector) HWY_ATTR { return vector_loop<T>(vector); };
  const auto binary = [](auto vector) HWY_ATTR { return vector_loop<T, T>(vector); };
  switch (function) {
    case Function::neg: return unary([](auto x) HWY_ATTR { return hn::Neg(x); });
    case Function::add: return binary([](auto a, auto b) HWY_ATTR { return hn::Add(a, b); });
    case Function::sub: return binary([](auto a, auto b) HWY_ATTR { return hn::Sub(a, b); });
    case Function::mul: return binary([](auto a, auto b) HWY_ATTR { return hn::Mul(a, b); });
    case Function::equal:
      return binary([](auto a, auto b) HWY_ATTR { return truth(hn::Eq(a, b)); });
    case Function::less: return binary([](auto a, auto b) HWY_ATTR { return truth(hn::Lt(a, b)); });
    case Function::select:
      return vector_loop<Int, Int, Int>([](auto pick, auto a, auto b) HWY_ATTR {
        return hn::IfThenElse(hn::Eq(pick, splat_int(0)), b, a);
      });
    default: return nullptr;
  }
}

Elementwise float_loop(Function function) {
  const auto unary = [](auto vector) HWY_ATTR { return vector_loop<float>(vector); };
  const auto binary = [](auto vector) HWY_ATTR { return vector_loop<float, float>(vector); };
  switch (function) {
    case Function::abs: return unary([](auto x) HWY_ATTR { return hn::Abs(x); });
    case Function::is_nan: return unary([](auto x) HWY_ATTR { return truth(hn::IsNaN(x)); });
    case Function::floor: return unary([](auto x) HWY_ATTR { return hn::Floor(x); });
    case Function::ceil: return unary([](auto x) HWY_ATTR { return hn::Ceil(x); });
    case Function::round: return unary([](auto x) HWY_ATTR { return hn::Round(x); });
    case Function::sqrt: return unary([](auto x) HWY_ATTR { return hn::Sqrt(x); });
    case Function::exp: return unary([](auto x) HWY_ATTR { return exp(x); });
    case Function::tanh: return unary([](auto x) HWY_ATTR { return tanh(x); });
    case Function::erf: return unary([](auto x) HWY_ATTR { return erf(x); });
    case Function::sigmoid: return unary([](auto x) HWY_ATTR { return sigmoid(x); });
    case Function::gelu: return unary([](auto x) HWY_ATTR { return gelu(x); });
    case Function::div: return binary([](auto a, auto b) HWY_ATTR { return hn::Div(a, b); });
    case Function::min: return binary([](auto a, auto b) HWY_ATTR { return minimum(a, b); });
    case Function::max: return binary([](auto a, auto b) HWY_ATTR { return maximum(a, b); });
    case Function::less_equal:
      return binary([](auto a, auto b) HWY_ATTR { return truth(hn::Le(a, b)); });
    default: return common_loop<float>(function);
  }
}

Elementwise int_loop(Function function) {
  const auto binary = [](auto vector) HWY_ATTR { return vector_loop<Int, Int>(vector); };
  switch (function) {
    case Function::min: return binary([](auto a, auto b) HWY_ATTR { return hn::Min(a, b); });
    case Function::max: return binary([](auto a, auto b) HWY_ATTR { return hn::Max(a, b); });
    case Function::bit_and: return binary([](auto a, auto b) HWY_ATTR { return hn::And(a, b); });
    case Function::bit_or: return binary([](auto a, auto b) HWY_ATTR { return hn::Or(a, b); });
    case Function::bit_xor: return binary([](auto a, auto b) HWY_ATTR { return hn::Xor(a, b); });
    case Function::shift_right:
      return binary([](auto a, auto b) HWY_ATTR {
        const Tag<std::uint32_t> counts;
        return hn::Shr(a, hn::BitCast(kInts, hn::Min(hn::BitCast(counts, b), hn::Set(counts, 31))));
      });
    default: return common_loop<Int>(function);
  }
}

template <class T>
void largest_bytes(const Block* operands, MutableBlock to, Extent extent) {
  // Short vectors leave less of a few channels to the scalar loop.
  constexpr hn::CappedTag<T, 32> kTag;
  constexpr std::int64_t kCount = hn::MaxLanes(kTag);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const auto* a = reinterpret_cast<const T*>(operands[0].row(row));
    const auto* b = reinterpret_cast<const T*>(operands[1].row(row));
    auto* out = reinterpret_cast<T*>(to.row(row));
    std::int64_t at = 0;
    for (; at + kCount <= extent.columns; at += kCount)
      hn::StoreU(hn::Max(hn::LoadU(kTag, a + at), hn::LoadU(kTag, b + at)), kTag, out + at);
    for (; at < extent.columns; ++at) out[at] = std::max(a[at], b[at]);
  }
}

// The sums of a decoder's mask are 64-bit, and its step waits for them.
void add_wide_integers(const Block* operands, MutableBlock to, Extent extent) {
  using Wide = std::uint64_t;
  constexpr hn::CappedTag<Wide, 8> kTag;
  constexpr hn::CappedTag<Wide, 1> kOne;
  constexpr std::int64_t kCount = hn::MaxLanes(kTag);
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const auto add_at = [&](auto tag, std::int64_t at) HWY_ATTR {
      const auto load = [&](const Block& block) HWY_ATTR {
        const auto* data = reinterpret_cast<const Wide*>(block.row(row));
        return block.uniform ? hn::Set(tag, *data) : hn::LoadU(tag, data + at);
      };
      hn::StoreU(hn::Add(load(operands[0]), load(operands[1])), tag,
                 reinterpret_cast<Wide*>(to.row(row)) + at);
    };
    std::int64_t at = 0;
    for (; at + kCount <= extent.columns; at += kCount) add_at(kTag, at);
    for (; at < extent.columns; ++at) add_at(kOne, at);
  }
}

}  // namespace

Elementwise find_byte_max_loop(DType dtype) {
  return dtype == DType::int8 ? largest_bytes<std::int8_t> : largest_bytes<std::uint8_t>;
}

Elementwise find_function_loop(Function function, DType lane) {
  // With one lane to a vector, the C library does better.
  if (kLanes == 1) return nullptr;
  if (lane == DType::float32) return float_loop(function);
  if (function == Function::add && (lane == DType::int64 || lane == DType::uint64))
    return add_wide_integers;
  return lane == DType::int32 ? int_loop(function) : nullptr;
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(find_function_loop);
HWY_EXPORT(find_byte_max_loop);

Elementwise byte_max_loop(DType dtype) { return HWY_DYNAMIC_DISPATCH(find_byte_max_loop)(dtype); }

Elementwise function_loop(Function function, DType lane) {
  return HWY_DYNAMIC_DISPATCH(find_function_loop)(function, lane);
}

}  // namespace roost::cpu::simd
#endif
