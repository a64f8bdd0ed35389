// Element types, and moving several elements at once. No toolkit header is needed.
#pragma once

#define INLINE __device__ __forceinline__

// The HAS_ macros tell what the target can do; see device/targets.cpp.
#if HAS_GRID_CONSTANT
#define GRID_CONSTANT __grid_constant__
#else
#define GRID_CONSTANT
#endif

using i8 = signed char;
using i16 = short;
using i32 = int;
using i64 = long long;
using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long long;

// Narrow floats exist only in memory; registers hold them as float.
struct f16 {
  u16 bits;
};
struct bf16 {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};
struct e5m2 {
  u8 bits;
};

struct alignas(64) TensorMap {
  u64 opaque[16];
};

template <class A, class B>
constexpr bool is_same = false;
template <class A>
constexpr bool is_same<A, A> = true;
template <class T>
constexpr bool is_real = is_same<T, float> || is_same<T, double>;
template <class T>
constexpr bool is_signed = T(-1) < T(0);

template <class T>
INLINE constexpr T lesser(T a, T b) {
  return b < a ? b : a;
}
template <class T>
INLINE constexpr T greater(T a, T b) {
  return a < b ? b : a;
}
template <class T>
INLINE constexpr T ceil_div(T a, int b) {
  return (a + b - 1) / b;
}

template <class To, class From>
INLINE To bit_cast(const From& from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

template <class T>
INLINE T widen(T x) {
  return x;
}
INLINE float widen(f16 x) {
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(x.bits));
  return wide;
}
INLINE float widen(bf16 x) { return __uint_as_float(u32(x.bits) << 16); }
INLINE float widen(e5m2 x) { return widen(f16{u16(x.bits << 8)}); }
INLINE float widen(e4m3 x) {
  if ((x.bits & 0x7F) == 0x7F) return __uint_as_float(0x7FC00000);
  return widen(f16{u16((x.bits & 0x80) << 8 | (x.bits & 0x7F) << 7)}) * 256.0f;
}

// Rounds to even. `Overflow` is the code that too large a value gets.
template <int Mantissa, int Bias, u32 Overflow>
INLINE u8 float8_bits(float x) {
  const float size = fabsf(x);
#if HAS_FLOAT8_CVT
  // The instruction saturates, and gives 0x7F for NaN.
  u16 pair;
  if constexpr (Mantissa == 3) {
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(size));
  } else {
    asm("cvt.rn.satfinite.e5m2x2.f32 %0, %1, %1;" : "=h"(pair) : "f"(size));
  }
  const bool overflows = Mantissa == 3 ? size > 464.0f : size >= 61440.0f;
  return u8((overflows ? Overflow : pair) | __float_as_uint(x) >> 31 << 7);
#else
  const u32 bits = __float_as_uint(size);
  constexpr int dropped = 23 - Mantissa;
  constexpr u32 rebias = u32(127 - Bias) << 23;
  const u32 normal = (bits - rebias + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  const u32 code = bits < rebias + (1u << 23)
                       ? __float2uint_rn(size * float(1 << (Bias + Mantissa - 1)))
                       : lesser(normal, Overflow);
  return u8((x != x ? 0x7F : code) | __float_as_uint(x) >> 31 << 7);
#endif
}

template <class T, class Wide>
INLINE T narrow(Wide x) {
  if constexpr (is_same<T, f16>) {
    f16 half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half.bits) : "f"(x));
    return half;
  } else if constexpr (is_same<T, bf16>) {
    const u32 bits = __float_as_uint(x);
    return {u16(x != x ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
  } else if constexpr (is_same<T, e4m3>) {
    return {float8_bits<3, 7, 0x7F>(x)};
  } else if constexpr (is_same<T, e5m2>) {
    return {float8_bits<2, 15, 0x7C>(x)};
  } else {
    return x;
  }
}

template <class T>
INLINE u32 narrow_pair(float low, float high) {
#if HAS_PAIRED_CVT
  u32 pair;
  if constexpr (is_same<T, f16>) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return bit_cast<u16>(narrow<T>(low)) | u32(bit_cast<u16>(narrow<T>(high))) << 16;
#endif
}

// N elements as they lie in memory. They are kept in whole words, so that a load is one wide
// instruction whose result nothing touches until it is needed.
template <class T, int N, bool InWords = (sizeof(T) < 4 && N * sizeof(T) >= 4)>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack {
  T elements[N];
  INLINE T operator[](int i) const { return elements[i]; }
};
template <class T, int N>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Pack<T, N, true> {
  u32 words[N * sizeof(T) / 4];
  INLINE T operator[](int i) const {
    const u32 word = words[i * sizeof(T) / 4];
    if constexpr (sizeof(T) == 2) {
      u16 low, high;
      asm("mov.b32 {%0, %1}, %2;" : "=h"(low), "=h"(high) : "r"(word));
      return bit_cast<T>(i % 2 == 0 ? low : high);
    } else {
      return bit_cast<T>(u8(word >> i % 4 * 8));
    }
  }
};

template <int N, class T>
INLINE Pack<T, N> load_pack(const T* from) {
  return *reinterpret_cast<const Pack<T, N>*>(from);
}

// For elements of under 4 bytes. It reads only words that hold some of them.
template <int N, class T>
INLINE Pack<T, N> load_unaligned_pack(const T* from) {
  constexpr int count = N * sizeof(T) / 4;
  const u32 skew = u32(reinterpret_cast<u64>(from)) & 3;
  const u32* words = reinterpret_cast<const u32*>(reinterpret_cast<const u8*>(from) - skew);
  u32 raw[count + 1];
#pragma unroll
  for (int i = 0; i <= count; ++i) raw[i] = i < count || skew != 0 ? words[i] : 0;
  Pack<T, N> pack;
#pragma unroll
  for (int i = 0; i < count; ++i) pack.words[i] = __funnelshift_r(raw[i], raw[i + 1], skew * 8);
  return pack;
}

template <int N, class T, class Wide>
INLINE void store_pack(T* to, const Wide* values) {
  Pack<T, N> pack;
  if constexpr (sizeof(T) >= 4 || N * sizeof(T) < 4) {
#pragma unroll
    for (int i = 0; i < N; ++i) pack.elements[i] = narrow<T>(values[i]);
  } else {
#pragma unroll
    for (int i = 0; i < N * int(sizeof(T)) / 4; ++i) {
      if constexpr (is_same<T, f16> || is_same<T, bf16>) {
        pack.words[i] = narrow_pair<T>(values[2 * i], values[2 * i + 1]);
      } else if constexpr (sizeof(T) == 2) {
        pack.words[i] = u16(values[2 * i]) | u32(u16(values[2 * i + 1])) << 16;
      } else {
        const auto byte = [&](int j) { return bit_cast<u8>(narrow<T>(values[4 * i + j])); };
        pack.words[i] = __byte_perm(__byte_perm(byte(0), byte(1), 0x40),
                                    __byte_perm(byte(2), byte(3), 0x40), 0x5410);
      }
    }
  }
  *reinterpret_cast<Pack<T, N>*>(to) = pack;
}

// A kernel may start while the one before it still runs. Until this returns it writes nothing, and
// reads nothing that that one writes. The next kernel is let in only now, so that no more than two
// overlap.
INLINE void wait_for_inputs(bool lets_next_in = true) {
#if HAS_DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.wait;" ::: "memory");
  if (lets_next_in) asm volatile("griddepcontrol.launch_dependents;");
#endif
}

INLINE u32 shared_address(const void* pointer) { return u32(__cvta_generic_to_shared(pointer)); }

// The decode table is written before the first kernel of a run starts.
INLINE i64 read_table(const void* table, int index) {
  i64 value;
  asm("ld.global.nc.s64 %0, [%1];" : "=l"(value) : "l"(static_cast<const i64*>(table) + index));
  return value;
}

template <class T>
INLINE T* in_global_memory(i64 address) {
  return static_cast<T*>(__cvta_global_to_generic(address));
}

// Biases and gains are cold and are needed last, so their trip from memory would delay the end.
INLINE void prefetch_small_weight(const void* weight, int bytes) {
  if (blockIdx.x != 0) return;
  for (int at = threadIdx.x * 128; at < bytes; at += blockDim.x * 128) {
    asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const u8*>(weight) + at));
  }
}
