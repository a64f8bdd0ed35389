// Attention by plain multiply-adds, with an online softmax. A team of kTeam threads holds a query
// and its result, a vector each. kParts teams share one query's keys, which suits a decoder's step;
// with one part, the teams of a workgroup are queries that read each key together.
// Needs: attention.glsl, kInFlight. If the step also appends a key or a value: kNewKeys, NewKeys and
// FirstNewKeys, the same for the values, and stores into Keys and Values.
#ifndef kNewKeys
#define kNewKeys 0
#define kNewValues 0
#endif
#define kLanes Query_lanes
#define kQueries (kThreads / kTeam / kParts)

#define TEAM_REDUCE team_sum
#define TEAM_SHARED partial_dots
#define TEAM_VALUE float
#define TEAM_COMBINE sum_of
#define TEAM_SIZE kTeam
#define TEAM_SPACING 1
#include "team.glsl"

#define TEAM_REDUCE max_of_parts
#define TEAM_SHARED partial_maxima
#define TEAM_VALUE float
#define TEAM_COMBINE max
#define TEAM_SIZE kParts
#define TEAM_SPACING kTeam
#include "team.glsl"

struct Weighted {
  float total;
  float sums[kLanes];
};

Weighted shuffled(Weighted x, int mask) {
  x.total = shuffled(x.total, mask);
  UNROLL for (int lane = 0; lane < kLanes; ++lane) x.sums[lane] = shuffled(x.sums[lane], mask);
  return x;
}
Weighted sum_of(Weighted x, Weighted y) {
  x.total += y.total;
  UNROLL for (int lane = 0; lane < kLanes; ++lane) x.sums[lane] += y.sums[lane];
  return x;
}
void rescale(inout Weighted x, float factor) {
  x.total *= factor;
  UNROLL for (int lane = 0; lane < kLanes; ++lane) x.sums[lane] *= factor;
}
void add(inout Weighted x, float weight, float value[kLanes]) {
  x.total += weight;
  UNROLL for (int lane = 0; lane < kLanes; ++lane) x.sums[lane] += weight * value[lane];
}

#define TEAM_REDUCE sum_of_parts
#define TEAM_SHARED partial_results
#define TEAM_VALUE Weighted
#define TEAM_COMBINE sum_of
#define TEAM_SIZE kParts
#define TEAM_SPACING kTeam
#include "team.glsl"

float score_of(float query[kLanes], float key[kLanes], float bias) {
  float dot_product = 0.0;
  UNROLL for (int lane = 0; lane < kLanes; ++lane) dot_product += query[lane] * key[lane];
  return biased(team_sum(thread % kTeam * kLanes < kDepth ? dot_product : 0.0), bias);
}

void round_as_stored(inout float row[kLanes]) {
  UNROLL for (int lane = 0; lane < kLanes; ++lane) row[lane] = ELEMENT_VALUE(ELEMENT_BITS(row[lane]));
}

bool has_part(float score) { return kSkipsMasked == 0 || score != -INFINITY; }

void run() {
  const Index query_blocks = ceil_div(queries(), kQueries);
  const Index head = quotient(block, query_blocks), key_head = quotient(head, group());
  const Index wanted = query_block(query_blocks) * kQueries + thread / (kTeam * kParts);
  const Index query = min(wanted, queries() - 1);
  const int part = thread / kTeam % kParts, column = thread % kTeam * kLanes;
  const int in_key = min(column, kDepth - kLanes), in_value = min(column, kWidth - kLanes);
  float own_query[kLanes];
  Query_evaluate(own_query, head, query, in_key);

  float largest = -INFINITY;
  Weighted result;
  result.total = 0.0;
  UNROLL for (int lane = 0; lane < kLanes; ++lane) result.sums[lane] = 0.0;
  const Span span = span_of(head, query), joint = joint_span(span, column == 0);

  // All that need a new row compute it, as they cannot wait for the one that stores it.
  const bool stores = part == 0 && remainder(head, group()) == 0;
#if kNewKeys
  FirstNewKeys_Type key_at[1];
  float new_key[kLanes];
  FirstNewKeys_evaluate(key_at, key_head, 0, 0);
  NewKeys_evaluate(new_key, key_head, 0, in_key);
  if (stores && column < kDepth) {
    Keys_store(new_key, key_head, row_of_key(key_head, key_at[0]), column);
  }
  round_as_stored(new_key);
#endif
#if kNewValues
  FirstNewValues_Type value_at[1];
  float new_value[kLanes];
  FirstNewValues_evaluate(value_at, key_head, 0, 0);
  NewValues_evaluate(new_value, key_head, 0, in_value);
  if (stores && column < kWidth) {
    Values_store(new_value, key_head, row_of_key(key_head, value_at[0]), column);
  }
  round_as_stored(new_value);
#endif

  LOOP for (Index start = joint.begin; start < joint.end; start += kParts * kInFlight) {
    Keys_Loaded own_keys[kInFlight];
    Values_Loaded own_values[kInFlight];
    Bias_Loaded biases[kInFlight];
    Index at[kInFlight], rows[kInFlight];
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      at[i] = min(start + i * kParts + part, joint.end - 1);
      rows[i] = row_of_key(key_head, at[i]);
      own_keys[i] = Keys_load(key_head, rows[i], in_key);
      own_values[i] = Values_load(key_head, rows[i], in_value);
      if (!span.is_plain) biases[i] = Bias_load(head, query, at[i]);
    }
    float scores[kInFlight];
    const float before = largest;
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      float key[kLanes], bias[1];
      Keys_compute(own_keys[i], key, key_head, rows[i], in_key);
#if kNewKeys
      if (at[i] == key_at[0]) key = new_key;
#endif
      bias[0] = plain_bias(span, at[i]);
      if (!span.is_plain) Bias_compute(biases[i], bias, head, query, at[i]);
      const float score = score_of(own_query, key, bias[0]);
      scores[i] = start + i * kParts + part < joint.end ? score : -INFINITY;
      largest = max(largest, scores[i]);
    }
    rescale(result, exp(before - reference(largest)));
    UNROLL for (int i = 0; i < kInFlight; ++i) {
      float value[kLanes];
      Values_compute(own_values[i], value, key_head, rows[i], in_value);
#if kNewValues
      if (at[i] == value_at[0]) value = new_value;
#endif
      if (start + i * kParts + part < joint.end && has_part(scores[i]))
        add(result, exp(scores[i] - reference(largest)), value);
    }
  }

  const float most = max_of_parts(largest);
  rescale(result, exp(largest - reference(most)));
  result = sum_of_parts(result);
  if (part == 0 && wanted == query && column < kWidth) {
    finish_query(result.sums, most, result.total, head, query, column);
  }
}
