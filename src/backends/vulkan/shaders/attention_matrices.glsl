// Float16 attention on cooperative matrices, with an online softmax. Each warp has 16 queries, and
// the workgroup shares tiles of kKeys keys and values. Scores pass through the warp's own part of
// shared memory, where kSlices threads take each row.
// Needs: attention.glsl, matrices.glsl, kOwnPieces, and key_piece and value_piece (head, key,
// element).
#define kSlices (kWarp / 16)
#define kOwnKeys (kKeys / kSlices)
// A spare piece keeps neighbouring lines in different banks.
#define kKeyPitch (kDepth / 8 + 1)
#define kValuePitch (kWidth / 8 + 1)
#define kScorePitch (kKeys / 4 + 1)
#define kWeightPitch (kKeys / 8 + 1)
#define kFirstValue (kKeys * kKeyPitch)
#define kKeyReads ((kKeys * kDepth / 8 + kThreads - 1) / kThreads)
#define kValueReads ((kKeys * kWidth / 8 + kThreads - 1) / kThreads)

#define TEAM_REDUCE row_max
#define TEAM_SHARED partial_maxima
#define TEAM_VALUE float
#define TEAM_COMBINE max
#define TEAM_SIZE kSlices
#define TEAM_SPACING 1
#include "team.glsl"

#define TEAM_REDUCE row_sum
#define TEAM_SHARED partial_sums
#define TEAM_VALUE float
#define TEAM_COMBINE sum_of
#define TEAM_SIZE kSlices
#define TEAM_SPACING 1
#include "team.glsl"

// A number for each query, for the threads that hold its sums.
shared float by_query[kThreads / kSlices];
uvec4 keys_ahead[kKeyReads], values_ahead[kValueReads];

// Keys beyond the end are zeros, and get no weight.
void fetch(Index head, Index start) {
  UNROLL for (int i = 0; i < kKeyReads; ++i) {
    const int piece = i * kThreads + thread, line = piece / (kDepth / 8);
    keys_ahead[i] = uvec4(0);
    if (start + line < keys())
      keys_ahead[i] = key_piece(head, start + line, piece % (kDepth / 8) * 8);
  }
  UNROLL for (int i = 0; i < kValueReads; ++i) {
    const int piece = i * kThreads + thread, line = piece / (kWidth / 8);
    values_ahead[i] = uvec4(0);
    if (start + line < keys())
      values_ahead[i] = value_piece(head, start + line, piece % (kWidth / 8) * 8);
  }
}

void stash() {
  UNROLL for (int i = 0; i < kKeyReads; ++i) {
    const int piece = i * kThreads + thread, line = piece / (kDepth / 8);
    if (line < kKeys) pieces[piece + line] = keys_ahead[i];
  }
  UNROLL for (int i = 0; i < kValueReads; ++i) {
    const int piece = i * kThreads + thread, line = piece / (kWidth / 8);
    if (line < kKeys) pieces[kFirstValue + piece + line] = values_ahead[i];
  }
}

// Replaces a thread's scores with their weights, and gives the factor by which earlier ones shrink.
float weigh(inout float scores[kOwnKeys], inout float largest, inout float total, Index head,
            Index query, Span span, Index first_key) {
  const float before = largest;
  UNROLL for (int i = 0; i < kOwnKeys; i += Bias_lanes) {
    float bias[Bias_lanes];
    if (span.is_plain) {
      UNROLL for (int lane = 0; lane < Bias_lanes; ++lane)
        bias[lane] = plain_bias(span, first_key + i + lane);
    } else {
      Bias_evaluate(bias, head, query, min(first_key + i, keys() - Bias_lanes));
    }
    UNROLL for (int lane = 0; lane < Bias_lanes; ++lane) {
      scores[i + lane] =
          first_key + i < keys() ? biased(scores[i + lane], bias[lane]) : -INFINITY;
      largest = max(largest, scores[i + lane]);
    }
  }
  largest = row_max(largest);
  const float shrink = exp(before - reference(largest));
  total *= shrink;
  UNROLL for (int i = 0; i < kOwnKeys; ++i) {
    scores[i] = exp(scores[i] - reference(largest));
    total += scores[i];
  }
  return shrink;
}

// A masked value that is not finite spoils the sums of a whole tile, even with no weight. Such sums
// are made again, from the other values alone.
void repair(inout float sums[8], float largest, float total, Index head, Index query, Index column) {
  bool spoilt = false;
  UNROLL for (int i = 0; i < 8; ++i) spoilt = spoilt || isnan(sums[i]);
  if (!spoilt || isnan(total)) return;
  UNROLL for (int i = 0; i < 8; ++i) sums[i] = 0.0;
  LOOP for (Index key = 0; key < keys(); ++key) {
    float bias[Bias_lanes], x[8], y[8], dot_product = 0.0;
    Bias_evaluate(bias, head, query, key - key % Bias_lanes);
    if (bias[key % Bias_lanes] == -INFINITY) continue;
    const Index row = row_of_key(quotient(head, group()), key);
    LOOP for (int k = 0; k < kDepth; k += 8) {
      Query_evaluate(x, head, query, k);
      Keys_evaluate(y, quotient(head, group()), row, k);
      UNROLL for (int i = 0; i < 8; ++i) dot_product += x[i] * y[i];
    }
    const float weight = exp(biased(dot_product, bias[key % Bias_lanes]) - reference(largest));
    Values_evaluate(y, quotient(head, group()), row, column);
    UNROLL for (int i = 0; i < 8; ++i) sums[i] += weight * y[i];
  }
}

void run() {
  const int kQueries = kThreads / kSlices;
  const Index query_blocks = ceil_div(queries(), kQueries);
  const Index head = quotient(block, query_blocks), key_head = quotient(head, group());
  const int warp = thread / kWarp, line = thread % kWarp / kSlices, slice = thread % kSlices;
  const Index first_query = query_block(query_blocks) * kQueries + warp * 16;
  const Index query = min(first_query + line, queries() - 1);
  const int own = kFirstValue + kKeys * kValuePitch + warp * kOwnPieces;
  const Span span = span_of(head, query), joint = joint_span(span, slice == 0);
  const Index first_key = joint.begin & -Bias_lanes;
  fetch(key_head, first_key);

  UNROLL for (int i = 0; i < kDepth / 8; i += kSlices) {
    float eight[8];
    Query_evaluate(eight, head, query, min(i + slice, kDepth / 8 - 1) * 8);
    if (i + slice < kDepth / 8) pieces[own + line * kKeyPitch + i + slice] = packed_halves(eight);
  }
  WARP_BARRIER;
  LeftTile own_queries[kDepth / 16];
  UNROLL for (int k = 0; k < kDepth / 16; ++k) LOAD_LEFT(own_queries[k], own + 2 * k, kKeyPitch);
  WARP_BARRIER;

  // Loading a tile of row numbers shows which query each of a thread's sums belongs to.
  UNROLL for (int i = 0; i < 4; i += kSlices) {
    pieces[own + line * 4 + i + slice] = uvec4(f32_bits(float(warp * 16 + line)));
  }
  WARP_BARRIER;
  Sums numbers;
  LOAD_SUMS(numbers, own, 4);
  int query_of[kOwnSums];
  UNROLL for (int i = 0; i < kOwnSums; ++i) query_of[i] = int(numbers[i]);

  Sums results[kWidth / 16];
  UNROLL for (int j = 0; j < kWidth / 16; ++j) results[j] = ZERO_SUMS;
  float largest = -INFINITY, total = 0.0;
  LOOP for (Index start = first_key; start < joint.end; start += kKeys) {
    barrier();
    stash();
    barrier();
    fetch(key_head, start + kKeys);
    UNROLL for (int j = 0; j < kKeys / 16; ++j) {
      Sums dots = ZERO_SUMS;
      UNROLL for (int k = 0; k < kDepth / 16; ++k) {
        RightTile some_keys;
        LOAD_RIGHT(some_keys, j * 16 * kKeyPitch + 2 * k, kKeyPitch);
        dots = MULTIPLY_ADD(own_queries[k], some_keys, dots);
      }
      STORE_SUMS(dots, own + 4 * j, kScorePitch);
    }
    WARP_BARRIER;
    float scores[kOwnKeys];
    UNROLL for (int i = 0; i < kOwnKeys; i += 4) {
      const vec4 four =
          uintBitsToFloat(pieces[own + line * kScorePitch + (slice * kOwnKeys + i) / 4]);
      UNROLL for (int lane = 0; lane < 4; ++lane) scores[i + lane] = four[lane];
    }
    WARP_BARRIER;
    const float shrink = weigh(scores, largest, total, head, query, span, start + slice * kOwnKeys);
    if (slice == 0) by_query[warp * 16 + line] = shrink;
    UNROLL for (int i = 0; i < kOwnKeys; i += 8) {
      float eight[8];
      UNROLL for (int lane = 0; lane < 8; ++lane) eight[lane] = scores[i + lane];
      pieces[own + line * kWeightPitch + (slice * kOwnKeys + i) / 8] = packed_halves(eight);
    }
    WARP_BARRIER;
    UNROLL for (int i = 0; i < kOwnSums; ++i) {
      const float factor = by_query[query_of[i]];
      UNROLL for (int j = 0; j < kWidth / 16; ++j) results[j][i] *= factor;
    }
    UNROLL for (int k = 0; k < kKeys / 16; ++k) {
      LeftTile weights;
      LOAD_LEFT(weights, own + 2 * k, kWeightPitch);
      UNROLL for (int j = 0; j < kWidth / 16; ++j) {
        RightTile some_values;
        LOAD_RIGHT_ROWS(some_values, kFirstValue + k * 16 * kValuePitch + 2 * j, kValuePitch);
        results[j] = MULTIPLY_ADD(weights, some_values, results[j]);
      }
    }
  }

  total = row_sum(total);
  UNROLL for (int j = 0; j < kWidth / 16; ++j) {
    WARP_BARRIER;
    STORE_SUMS(results[j], own, 5);
    WARP_BARRIER;
    UNROLL for (int first = 0; first < 2; first += kSlices) {
      const int vector = first + slice;
      if (vector < 2 && first_query + line < queries()) {
        float sums[8];
        UNROLL for (int i = 0; i < 8; ++i)
          sums[i] = f32_value(pieces[own + line * 5 + 2 * vector + i / 4][i % 4]);
        if (kSkipsMasked != 0) repair(sums, largest, total, head, query, 16 * j + 8 * vector);
        finish_query(sums, largest, total, head, query, 16 * j + 8 * vector);
      }
    }
  }
}
