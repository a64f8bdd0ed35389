// TIMES for a GEMM whose words each hold four bytes: the sum of their products.
// Needs: kHasDot, kLeftIsSigned and kRightIsSigned.
#if kHasDot
// OpSDot, OpUDot and OpSUDot. Format 0 is four bytes in a word.
#define DOT(opcode)                                                                          \
  spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], \
                    id = opcode)
DOT(4450) int signed_dot(int x, int y, spirv_literal int format);
DOT(4451) uint unsigned_dot(uint x, uint y, spirv_literal int format);
DOT(4452) int mixed_dot(int x, uint y, spirv_literal int format);

int byte_dot(int x, int y) {
#if kLeftIsSigned && kRightIsSigned
  return signed_dot(x, y, 0);
#elif kLeftIsSigned
  return mixed_dot(x, uint(y), 0);
#elif kRightIsSigned
  return mixed_dot(y, uint(x), 0);
#else
  return int(unsigned_dot(uint(x), uint(y), 0));
#endif
}
#else
ivec4 bytes_of(int word, bool is_signed) {
  const ivec4 bytes = ivec4(word) << ivec4(24, 16, 8, 0) >> 24;
  return is_signed ? bytes : bytes & 0xFF;
}

int byte_dot(int x, int y) {
  const ivec4 terms = bytes_of(x, kLeftIsSigned != 0) * bytes_of(y, kRightIsSigned != 0);
  return terms.x + terms.y + terms.z + terms.w;
}
#endif

ivec4 byte_dots(int x, ivec4 y) {
  return ivec4(byte_dot(x, y.x), byte_dot(x, y.y), byte_dot(x, y.z), byte_dot(x, y.w));
}
#define TIMES byte_dots
