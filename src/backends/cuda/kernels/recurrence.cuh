// All the steps of an LSTM or a GRU in one launch. A cluster takes kRows rows of one direction, and
// each of its blocks keeps the weights of kUnits hidden units on chip. A thread has kSpan of one
// unit's depth: the first kInRegisters in registers, and the rest in shared memory.
// Needs: those, kHidden, kGates, kParts, kCluster, kDirections, kStartsBackward, kHasFixedWeights,
// steps(a), batch(a), and the expressions Inputs, Weights, Bias, States, Live and Result.
#pragma once

#if kCluster > 1
#include "cluster.cuh"
#endif

constexpr int kSpilled = (kSpan - kInRegisters) / 4;

struct Shared {
  // Of each gate, over a thread's span.
  float4 sums[kRows][kParts][kUnits];
  // The whole hidden state, and zeros after it. Even and odd steps take turns.
  float hidden[2][kRows][kParts * kSpan];
  float4 weights[greater(kSpilled * kGates, 1)][kSpilled > 0 ? kThreads : 1];
};

template <class E, class... At>
INLINE auto element(const Args& a, At... at) {
  typename E::Type value;
  evaluate<E>(a, &value, at...);
  return value;
}

INLINE void arrive() {
#if kCluster > 1
  cluster_arrive();
#endif
}

INLINE void wait_for_peers() {
#if kCluster > 1
  cluster_wait();
#else
  __syncthreads();
#endif
}

INLINE float dot(float4 x, float4 y, float sum) {
  return fmaf(x.w, y.w, fmaf(x.z, y.z, fmaf(x.y, y.y, fmaf(x.x, y.x, sum))));
}

// What a step of one unit reads, apart from the states.
struct StepInputs {
  Inputs::Loaded gates[kGates];
  Live::Loaded live;
};

INLINE void run(const Args& a) {
  extern __shared__ __align__(16) u8 memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  const int own = threadIdx.x % kUnits;
  const int part = threadIdx.x / kUnits;
  const int wanted_unit = blockIdx.x % kCluster * kUnits + own;
  const int unit = lesser(wanted_unit, kHidden - 1);
  const int direction = blockIdx.x / kCluster % kDirections;
  const Index first_row = Index(blockIdx.x / (kCluster * kDirections)) * kRows;

  if (!kHasFixedWeights) wait_for_inputs(false);
  const auto four_weights = [&](int at, int gate) {
    float values[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int k = part * kSpan + at * 4 + i;
      const float weight =
          element<Weights>(a, direction, lesser(k, kHidden - 1), gate * kHidden + unit);
      values[i] = k < kHidden ? weight : 0.0f;
    }
    return float4{values[0], values[1], values[2], values[3]};
  };
  float4 weights[kInRegisters / 4][kGates];
#pragma unroll
  for (int i = 0; i < kInRegisters / 4 * kGates; ++i) {
    weights[i / kGates][i % kGates] = four_weights(i / kGates, i % kGates);
  }
#pragma unroll 1
  for (int i = 0; i < kSpilled * kGates; ++i) {
    shared.weights[i][threadIdx.x] = four_weights(kInRegisters / 4 + i / kGates, i % kGates);
  }
  // The next kernel's blocks would only wait, on cores that another run could use.
  wait_for_inputs(false);

  for (int i = threadIdx.x; i < kRows * kParts * kSpan; i += kThreads) {
    const int k = i % (kParts * kSpan);
    const int line = i / (kParts * kSpan);
    const Index row = lesser(first_row + line, batch(a) - 1);
    shared.hidden[0][line][k] = k < kHidden ? element<States>(a, 0, row, direction, k) : 0.0f;
    shared.hidden[1][line][k] = 0;
  }

  // The threads of the first parts each also finish one unit of one row.
  const bool finishes = part < kRows && wanted_unit < kHidden && first_row + part < batch(a);
  const Index row = lesser(first_row + part, batch(a) - 1);
  const auto time_of = [&](Index step) {
    return direction > 0 || kStartsBackward ? steps(a) - 1 - step : step;
  };
  const auto load_inputs = [&](Index step) {
    StepInputs in;
#pragma unroll
    for (int gate = 0; gate < kGates; ++gate) {
      in.gates[gate] = Inputs::load(a, time_of(step), row, direction, gate * kHidden + unit);
    }
    in.live = Live::load(a, time_of(step), row);
    return in;
  };
  const auto give = [&](Index position, float value) {
    finish<Result>(a, &value, (position * batch(a) + row) * kDirections + direction, unit);
  };
  float hidden = element<States>(a, 0, row, direction, unit);
  // The memory of an LSTM, or the bias of a GRU's candidate.
  float other =
      kGates == 4 ? element<States>(a, 1, row, direction, unit) : element<Bias>(a, direction, unit);
  StepInputs in = load_inputs(0);
  arrive();
  wait_for_peers();

#pragma unroll 1
  for (Index step = 0; step < steps(a); ++step) {
    float sums[kRows][4] = {};
    const auto add = [&](int at, const float4* gates) {
#pragma unroll
      for (int line = 0; line < kRows; ++line) {
        const float4 x =
            reinterpret_cast<const float4*>(&shared.hidden[step % 2][line][part * kSpan])[at];
#pragma unroll
        for (int gate = 0; gate < kGates; ++gate) {
          sums[line][gate] = dot(x, gates[gate], sums[line][gate]);
        }
      }
    };
#pragma unroll
    for (int at = 0; at < kInRegisters / 4; ++at) add(at, weights[at]);
#pragma unroll 1
    for (int at = 0; at < kSpilled; ++at) {
      float4 gates[kGates];
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        gates[gate] = shared.weights[at * kGates + gate][threadIdx.x];
      }
      add(kInRegisters / 4 + at, gates);
    }
#pragma unroll
    for (int line = 0; line < kRows; ++line) {
      shared.sums[line][part][own] = {sums[line][0], sums[line][1], sums[line][2], sums[line][3]};
    }
    __syncthreads();

    bool live = false;
    if (finishes) {
      float4 total = shared.sums[part][0][own];
#pragma unroll 4
      for (int i = 1; i < kParts; ++i) {
        const float4 more = shared.sums[part][i][own];
        total = {total.x + more.x, total.y + more.y, total.z + more.z, total.w + more.w};
      }
      float x[4];
#pragma unroll
      for (int gate = 0; gate < kGates; ++gate) {
        Inputs::compute(a, in.gates[gate], kNoAnchor, x + gate, time_of(step), row, direction,
                        gate * kHidden + unit);
      }
      Live::compute(a, in.live, kNoAnchor, &live, time_of(step), row);
      const float first = fn::sigmoid(x[0] + total.x);
      const float second = fn::sigmoid(x[1] + total.y);
      if (live && kGates == 4) {
        other = fn::sigmoid(x[2] + total.z) * other + first * tanh(x[kGates - 1] + total.w);
        hidden = second * tanh(other);
      } else if (live) {
        hidden = (1 - first) * tanh(x[2] + second * (total.z + other)) + first * hidden;
      }
      float* const next = &shared.hidden[1 - step % 2][part][unit];
#if kCluster > 1
#pragma unroll
      for (int rank = 0; rank < kCluster; ++rank) *in_block(next, rank) = hidden;
#else
      *next = hidden;
#endif
    }
    // Arriving waits for earlier trips to global memory, so these come after it.
    arrive();
    if (finishes) {
      give(time_of(step), live ? hidden : 0.0f);
      in = load_inputs(lesser(step + 1, steps(a) - 1));
    }
    wait_for_peers();
  }
  if (!finishes) return;
  give(steps(a), hidden);
  if (kGates == 4) give(steps(a) + 1, other);
}
