// A right operand that is blocks of codes, in a line along the depth for each column.
// Needs: kRun (the codes in one read, which share a scale), kBits, kBlock, kHasZeros, kHasCodebook
// and any CODEBOOK, the Element of the scales, depth(), codes(), scales() and zeros().
#define kRunBytes (kRun * kBits / 8)

// As they are read. Nothing waits for them until they are used.
struct Codes {
  uvec4 words;
  uint scale, zero;
};

// Its numbers are zeros.
#define NO_CODES Codes(uvec4(0), 0, 0)

uint load_element(u64 base, Index position) {
  const u64 at = address(base, position, kElementBytes);
  return kElementBytes == 2 ? load2(at) : load4(at);
}

Codes fetch_codes(Index column, Index k) {
  const u64 at = address(codes(), column * quotient(depth(), kRun) + quotient(k, kRun), kRunBytes);
  const Index own_block = column * quotient(depth(), kBlock) + quotient(k, kBlock);
  const uvec4 words = kRunBytes == 16  ? load_piece16(at)
                      : kRunBytes == 8 ? load_piece8(at)
                      : kRunBytes == 4 ? load_piece4(at)
                      : kRunBytes == 2 ? load_piece2(at)
                                       : uvec4(load1(at), 0, 0, 0);
  return Codes(words, load_element(scales(), own_block),
               kHasZeros != 0 ? load_element(zeros(), own_block) : 0);
}

float scale_of(Codes from) { return ELEMENT_VALUE(from.scale); }

// steps_of gives number i before it is scaled. A whole workgroup calls prepare_codes before that.
#if kHasCodebook
// Threads that index a constant array differently would take turns.
shared uint codebook[16];

void prepare_codes() {
  const uint numbers[16] = {CODEBOOK};
  if (thread < 16) codebook[thread] = numbers[thread];
  barrier();
}

float steps_of(Codes from, int i) {
  return f32_value(codebook[from.words[i / 8] >> i % 8 * 4 & 15]);
}
#else
void prepare_codes() {}

// A code laid into the mantissa of 2^kBits needs no conversion, which is slow.
float steps_of(Codes from, int i) {
  const uint word = from.words[i * kBits / 32];
  const int shift = 23 - kBits - i * kBits % 32;
  const uint mask = ((1 << kBits) - 1) << (23 - kBits);
  const uint code = (shift >= 0 ? word << shift : word >> -shift) & mask;
  const float zero = kHasZeros != 0 ? ELEMENT_VALUE(from.zero) : float(1 << (kBits - 1));
  return f32_value(code | (127 + kBits) << 23) - (float(1 << kBits) + zero);
}
#endif

float number_of(Codes from, int i) { return steps_of(from, i) * scale_of(from); }
