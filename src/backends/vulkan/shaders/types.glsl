// Element types, and moving them. Memory is reached by address, and read as raw bits. Registers
// hold narrow floats as float, and small integers as int or uint. For each type T, T_value takes
// the low bits of its argument, and T_bits gives those bits alone.
#define UNROLL [[unroll]]
#define LOOP [[dont_unroll]]
// For a long loop, which a software driver would take seconds to unroll.
#ifdef UNROLLS
#define MAY_UNROLL
#else
#define MAY_UNROLL LOOP
#endif
#define Index int
#define UIndex uint
#define i64 int64_t
#define u64 uint64_t
#define INFINITY uintBitsToFloat(0x7F800000u)
#define NAN uintBitsToFloat(0x7FC00000u)

layout(buffer_reference, buffer_reference_align = 1) buffer Bytes1 { uint8_t bits; };
layout(buffer_reference, buffer_reference_align = 2) buffer Bytes2 { uint16_t bits; };
layout(buffer_reference, buffer_reference_align = 4) buffer Bytes4 { uint bits; };
layout(buffer_reference, buffer_reference_align = 8) buffer Bytes8 { uvec2 bits; };
layout(buffer_reference, buffer_reference_align = 16) buffer Bytes16 { uvec4 bits; };

u64 address(u64 base, Index position, uint size) { return base + u64(UIndex(position)) * size; }

uint load1(u64 at) { return uint(Bytes1(at).bits); }
uint load2(u64 at) { return uint(Bytes2(at).bits); }
uint load4(u64 at) { return Bytes4(at).bits; }
u64 load8(u64 at) { return packUint2x32(Bytes8(at).bits); }
void store1(u64 at, uint bits) { Bytes1(at).bits = uint8_t(bits); }
void store2(u64 at, uint bits) { Bytes2(at).bits = uint16_t(bits); }
void store4(u64 at, uint bits) { Bytes4(at).bits = bits; }
void store8(u64 at, u64 bits) { Bytes8(at).bits = unpackUint2x32(bits); }

// A piece is up to 16 bytes, which move in one instruction.
uvec4 load_piece2(u64 at) { return uvec4(load2(at), 0, 0, 0); }
uvec4 load_piece4(u64 at) { return uvec4(load4(at), 0, 0, 0); }
uvec4 load_piece8(u64 at) { return uvec4(Bytes8(at).bits, 0, 0); }
uvec4 load_piece16(u64 at) { return Bytes16(at).bits; }
void store_piece2(u64 at, uvec4 piece) { store2(at, piece.x); }
void store_piece4(u64 at, uvec4 piece) { store4(at, piece.x); }
void store_piece8(u64 at, uvec4 piece) { Bytes8(at).bits = piece.xy; }
void store_piece16(u64 at, uvec4 piece) { Bytes16(at).bits = piece; }

// Element i of a piece, by the size of elements.
uint get1(uvec4 piece, int i) { return piece[i / 4] >> (i % 4 * 8); }
uint get2(uvec4 piece, int i) { return piece[i / 2] >> (i % 2 * 16); }
uint get4(uvec4 piece, int i) { return piece[i]; }
u64 get8(uvec4 piece, int i) { return packUint2x32(i == 0 ? piece.xy : piece.zw); }
// The piece starts as zeros.
void put1(inout uvec4 piece, int i, uint bits) { piece[i / 4] |= bits << (i % 4 * 8); }
void put2(inout uvec4 piece, int i, uint bits) { piece[i / 2] |= bits << (i % 2 * 16); }
void put4(inout uvec4 piece, int i, uint bits) { piece[i] = bits; }
void put8(inout uvec4 piece, int i, u64 bits) {
  piece[2 * i] = uint(bits);
  piece[2 * i + 1] = uint(bits >> 32);
}

bool b8_value(uint bits) { return (bits & 0xFFu) != 0; }
int i8_value(uint bits) { return int(bits << 24) >> 24; }
int i16_value(uint bits) { return int(bits << 16) >> 16; }
int i32_value(uint bits) { return int(bits); }
i64 i64_value(u64 bits) { return i64(bits); }
uint u8_value(uint bits) { return bits & 0xFFu; }
uint u16_value(uint bits) { return bits & 0xFFFFu; }
uint u32_value(uint bits) { return bits; }
u64 u64_value(u64 bits) { return bits; }
float f32_value(uint bits) { return uintBitsToFloat(bits); }
float f16_value(uint bits) { return unpackHalf2x16(bits).x; }
float bf16_value(uint bits) { return uintBitsToFloat(bits << 16); }
float e5m2_value(uint bits) { return f16_value(bits << 8); }
float e4m3_value(uint bits) {
  const float value = f16_value((bits & 0x80u) << 8 | (bits & 0x7Fu) << 7) * 256.0;
  return (bits & 0x7Fu) == 0x7Fu ? NAN : value;
}

// Rounds to even, to a float with these fields. `overflow` is the code that too large a value gets.
// Vulkan leaves the rounding of its own conversions to the device.
uint narrow_bits(float x, int mantissa, int bias, uint overflow, uint sign_bit) {
  const uint bits = floatBitsToUint(x) & 0x7FFFFFFFu;
  const int dropped = 23 - mantissa;
  const uint rebias = uint(127 - bias) << 23;
  const uint normal =
      (bits - rebias + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
  // The last place of this float is that of the subnormals, so adding it rounds to them.
  const uint shifter = rebias + (uint(dropped + 1) << 23);
  precise const float shifted = uintBitsToFloat(bits) + uintBitsToFloat(shifter);
  const uint code =
      bits < rebias + (1u << 23) ? floatBitsToUint(shifted) - shifter : min(normal, overflow);
  return (bits > 0x7F800000u ? sign_bit - 1 : code) | (floatBitsToInt(x) < 0 ? sign_bit : 0);
}

uint b8_bits(bool x) { return uint(x); }
uint i8_bits(int x) { return uint(x) & 0xFFu; }
uint i16_bits(int x) { return uint(x) & 0xFFFFu; }
uint i32_bits(int x) { return uint(x); }
u64 i64_bits(i64 x) { return u64(x); }
uint u8_bits(uint x) { return x & 0xFFu; }
uint u16_bits(uint x) { return x & 0xFFFFu; }
uint u32_bits(uint x) { return x; }
u64 u64_bits(u64 x) { return x; }
uint f32_bits(float x) { return floatBitsToUint(x); }
uint e4m3_bits(float x) { return narrow_bits(x, 3, 7, 0x7Fu, 0x80u); }
uint e5m2_bits(float x) { return narrow_bits(x, 2, 15, 0x7Cu, 0x80u); }
// For a value that is widened again. A driver may drop its own conversion there and back.
uint f16_rounded_bits(float x) { return narrow_bits(x, 10, 15, 0x7C00u, 0x8000u); }
#ifdef ROUNDS_FLOAT16
uint f16_bits(float x) { return packFloat2x16(f16vec2(x, 0)); }
#else
uint f16_bits(float x) { return f16_rounded_bits(x); }
#endif
uint bf16_bits(float x) {
  const uint bits = floatBitsToUint(x);
  return isnan(x) ? 0x7FFFu : (bits + 0x7FFFu + (bits >> 16 & 1)) >> 16;
}

// A device with no float64 still moves and selects its bits.
#ifdef HAS_FLOAT64
#define f64 double
f64 f64_value(u64 bits) { return uint64BitsToDouble(bits); }
u64 f64_bits(f64 x) { return doubleBitsToUint64(x); }
#else
#define f64 u64
f64 f64_value(u64 bits) { return bits; }
u64 f64_bits(f64 x) { return x; }
#endif

// Mesa 22.3 miscompiles a comparison of i64(x) with a constant, so every int is widened this way.
i64 long_of(int x) { return packInt2x32(ivec2(x, x >> 31)); }
i64 long_of(i64 x) { return x; }

Index ceil_div(Index a, Index b) { return (a + b - 1) / b; }
// For positions, which have no sign to mind.
Index quotient(Index a, Index b) { return Index(UIndex(a) / UIndex(b)); }
Index remainder(Index a, Index b) { return Index(UIndex(a) % UIndex(b)); }
