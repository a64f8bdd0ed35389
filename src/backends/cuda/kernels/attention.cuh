// What all attention kernels share. Needs: Element, Bias (indexed head, query, key), kScale,
// kZeroMaskedRows, kKeepsNan, kSkipsMasked, kCaps, kCap, kMasksReplace, kHidingBias, kDepth and
// keys(a). With HAS_SINKS, also Sinks, indexed as Bias is.
#pragma once

#include "mma.cuh"

constexpr float kLog2E = 1.4426950408889634f;

INLINE bool gives_zeros(float total) {
  return kZeroMaskedRows && (kKeepsNan ? total == 0 : !(total > 0));
}

// What is then scaled as the product would be.
INLINE float capped(float product) {
  return kCaps ? tanh(product * (kScale / kCap)) * (kCap / kScale) : product;
}

INLINE float biased(float product, float bias) {
  const bool replaces =
      kMasksReplace ? bias <= kHidingBias : kSkipsMasked && bias == fn::lowest<float>();
  return replaces ? bias : capped(product) * kScale + bias;
}

INLINE float weight_of(float score, float most) {
  return fast::exp2((score - (most == fn::lowest<float>() ? 0.0f : most)) * kLog2E);
}

// The total of a query's weights, which are relative to its largest score.
INLINE float with_sink(const Args& a, Index head, Index position, float largest, float total) {
#ifdef HAS_SINKS
  float sink;
  evaluate<Sinks>(a, &sink, head, position, Index(0));
  total += weight_of(sink, largest);
#endif
  return total;
}

// A masked value that is not finite spoils the sums of every query beside it, even with no weight.
INLINE bool is_spoilt(float result, float total) {
  return kSkipsMasked && result != result && total == total;
}

// One element of the result, slowly, from the keys that are not masked. key(at) gives a row, and
// value(at) an element.
template <class Key, class Value>
INLINE float attend_to_unmasked(const Args& a, Index head, Index position, const Element* query,
                                Key key, Value value) {
  float largest = fn::lowest<float>(), total = 0, sum = 0;
#pragma unroll 1
  for (Index at = 0; at < keys(a); ++at) {
    float pair[Bias::lanes];
    evaluate<Bias>(a, pair, head, position, at - at % Bias::lanes);
    const float bias = at % Bias::lanes == 0 ? pair[0] : pair[Bias::lanes - 1];
    if (bias == fn::lowest<float>()) continue;
    const float x = widen(value(at));
    if (x != x) return x;
    float product = 0;
#pragma unroll 1
    for (int i = 0; i < kDepth; i += 4) {
      const Pack<Element, 4> q = load_pack<4>(query + i), k = load_pack<4>(key(at) + i);
#pragma unroll
      for (int j = 0; j < 4; ++j) product += widen(q[j]) * widen(k[j]);
    }
    const float score = biased(product, bias), most = fmaxf(largest, score);
    const float decay = weight_of(largest, most), weight = weight_of(score, most);
    largest = most, total = total * decay + weight, sum = sum * decay + weight * x;
  }
  return gives_zeros(total) ? 0.0f : sum / with_sink(a, head, position, largest, total);
}
