// Sort, by a bitonic network in shared memory. Needs: Word, Source, Result, kThreads, kTeam,
// kDescending, kCapacity (a power of two that no row exceeds), and the sizes rows(a), columns(a).
#pragma once

// An unsigned number with the value's place in the order. Zeros tie, and so do NaNs, at the top.
template <class T>
INLINE Word key_of(T x) {
  constexpr Word sign = ~(~Word(0) >> 1);
  if constexpr (is_real<T>) {
    const Word bits = bit_cast<Word>(x);
    return x != x ? ~Word(0) : bits < sign ? bits + sign : Word(0) - bits;
  } else {
    return is_signed<T> ? Word(x) ^ sign : Word(x);
  }
}

INLINE void run(const Args& a) {
  wait_for_inputs();
  constexpr int teams = kThreads / kTeam;
  __shared__ Word all_keys[teams][kCapacity];
  __shared__ u16 all_positions[teams][kCapacity];
  Word* const keys = all_keys[threadIdx.x / kTeam];
  u16* const positions = all_positions[threadIdx.x / kTeam];
  const Index wanted = Index(blockIdx.x) * teams + threadIdx.x / kTeam;
  const Index row = lesser(wanted, rows(a) - 1);
  const int member = threadIdx.x % kTeam;
  const int count = int(columns(a));

  for (int i = member; i < count; i += kTeam) {
    Source::Type x;
    evaluate<Source>(a, &x, row, Index(i));
    keys[i] = kDescending ? ~key_of(x) : key_of(x);
    positions[i] = u16(i);
  }
  __syncthreads();

  // Each merge first compares mirrored cells, so that every exchange moves the lesser entry down.
  // Cells beyond the row then act as the largest, and never move. Positions break ties.
  for (int run = 1; run < count; run *= 2) {
    for (int gap = run; gap > 0; gap /= 2) {
      for (int pair = member;; pair += kTeam) {
        const int low = 2 * pair - (pair & (gap - 1));
        if (low >= count) break;
        const int high = low ^ (gap == run ? 2 * gap - 1 : gap);
        if (high >= count) continue;
        const Word low_key = keys[low], high_key = keys[high];
        const u16 low_position = positions[low], high_position = positions[high];
        if (high_key < low_key || (high_key == low_key && high_position < low_position)) {
          keys[low] = high_key;
          keys[high] = low_key;
          positions[low] = high_position;
          positions[high] = low_position;
        }
      }
      __syncthreads();
    }
  }

  if (wanted != row) return;
  for (int i = member; i < count; i += kTeam) {
    const i64 position = positions[i];
    finish<Result>(a, &position, row, Index(i));
  }
}
