// Sort, by a bitonic network in shared memory. Needs: Word, Source, Result, kTeam, kDescending,
// kCapacity (a power of two that no row exceeds), and the sizes rows() and columns().

// An unsigned number with the value's place in the order. Zeros tie, and so do NaNs, at the top.
uint key_of(bool x) { return uint(x); }
uint key_of(uint x) { return x; }
uint key_of(int x) { return uint(x) ^ 1u << 31; }
u64 key_of(u64 x) { return x; }
u64 key_of(i64 x) { return u64(x) ^ 1ul << 63; }
uint key_of(float x) {
  const uint bits = f32_bits(x);
  return isnan(x) ? ~0u : bits < 1u << 31 ? bits + (1u << 31) : 0u - bits;
}
#ifdef HAS_FLOAT64
u64 key_of(double x) {
  const u64 bits = f64_bits(x);
  return isnan(x) ? ~0ul : bits < 1ul << 63 ? bits + (1ul << 63) : 0ul - bits;
}
#endif

shared Word keys[kThreads / kTeam * kCapacity];
shared int positions[kThreads / kTeam * kCapacity];

// Positions break ties.
void order(int low, int high) {
  const Word low_key = keys[low], high_key = keys[high];
  const int low_position = positions[low], high_position = positions[high];
  if (high_key < low_key || (high_key == low_key && high_position < low_position)) {
    keys[low] = high_key;
    keys[high] = low_key;
    positions[low] = high_position;
    positions[high] = low_position;
  }
}

void run() {
  const Index wanted = block * (kThreads / kTeam) + thread / kTeam;
  const Index row = min(wanted, rows() - 1);
  const int base = thread / kTeam * kCapacity;
  const int member = thread % kTeam;
  const int count = int(columns());

  LOOP for (int i = member; i < count; i += kTeam) {
    Source_Type x[1];
    Source_evaluate(x, row, i);
    keys[base + i] = kDescending != 0 ? ~key_of(x[0]) : key_of(x[0]);
    positions[base + i] = i;
  }
  barrier();

  // Each merge first compares mirrored cells, so that every exchange moves the lesser entry down.
  // Cells beyond the row then act as the largest, and never move.
  LOOP for (int sorted = 1; sorted < count; sorted *= 2) {
    LOOP for (int gap = sorted; gap > 0; gap /= 2) {
      LOOP for (int pair = member; 2 * pair - (pair & (gap - 1)) < count; pair += kTeam) {
        const int low = 2 * pair - (pair & (gap - 1));
        const int high = low ^ (gap == sorted ? 2 * gap - 1 : gap);
        if (high < count) order(base + low, base + high);
      }
      barrier();
    }
  }

  LOOP for (int i = member; wanted == row && i < count; i += kTeam) {
    Result_finish(Result_load(row, i), i64[1](long_of(positions[base + i])), row, i);
  }
}
