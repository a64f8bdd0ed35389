// The value of the thread in this subgroup whose number differs by the bits of `mask`.
#if kSubgroup > 1
uint shuffled(uint x, int mask) { return subgroupShuffleXor(x, mask); }
#else
uint shuffled(uint x, int mask) { return x; }
#endif
int shuffled(int x, int mask) { return int(shuffled(uint(x), mask)); }
bool shuffled(bool x, int mask) { return shuffled(uint(x), mask) != 0; }
float shuffled(float x, int mask) { return f32_value(shuffled(f32_bits(x), mask)); }
u64 shuffled(u64 x, int mask) {
  return packUint2x32(uvec2(shuffled(uint(x), mask), shuffled(uint(x >> 32), mask)));
}
i64 shuffled(i64 x, int mask) { return i64(shuffled(u64(x), mask)); }
#ifdef HAS_FLOAT64
double shuffled(double x, int mask) { return f64_value(shuffled(f64_bits(x), mask)); }
#endif

float sum_of(float a, float b) { return a + b; }
