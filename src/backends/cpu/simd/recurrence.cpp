#include "backends/cpu/simd/recurrence.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/recurrence.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/math-inl.h"
#include "backends/cpu/simd/sums-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

// The hidden state times the weights, from `column` on. Each pass sums several vectors side by
// side, since one sum alone would wait for each of its multiply-adds.
template <int kVectors>
HWY_INLINE void multiply(const RecurrentSteps& job, std::int64_t column, std::int64_t columns) {
  const auto sum_at = [&](std::int64_t first, auto lanes) HWY_ATTR {
    Floats sums[kVectors];
    ROOST_UNROLLED
    for (Floats& sum : sums) sum = splat(0);
    for (std::int64_t cell = 0; cell < job.cells; ++cell) {
      const Floats factor = splat(element<float>(job.states.data, cell));
      const std::byte* weights = job.weights.row(cell) + first * kBytes<float>;
      ROOST_UNROLLED
      for (int i = 0; i < kVectors; ++i) {
        sums[i] = hn::MulAdd(factor, lanes.load(weights + i * kVectorBytes), sums[i]);
      }
    }
    ROOST_UNROLLED
    for (int i = 0; i < kVectors; ++i) {
      lanes.store(sums[i], job.sums + first * kBytes<float> + i * kVectorBytes);
    }
  };
  for (; column + kVectors * kLanes <= columns; column += kVectors * kLanes) {
    sum_at(column, Whole());
  }
  if constexpr (kVectors > 1) {
    multiply<kVectors / 2>(job, column, columns);
  } else if (column < columns) {
    sum_at(column, Partial(columns - column));
  }
}

HWY_INLINE void apply_gates(const RecurrentSteps& job, const std::byte* input, std::byte* output) {
  for_each_vector(job.cells, [&](std::int64_t cell, auto lanes) HWY_ATTR {
    const std::int64_t at = cell * kBytes<float>;
    const auto part = [&](const std::byte* all, int gate) HWY_ATTR {
      return lanes.load(all + gate * job.cells * kBytes<float> + at);
    };
    const auto gate = [&](int index)
                          HWY_ATTR { return hn::Add(part(input, index), part(job.sums, index)); };
    Floats hidden;
    if (job.is_lstm) {
      const Floats memory = hn::MulAdd(sigmoid(gate(2)), lanes.load(job.states.row(1) + at),
                                       hn::Mul(sigmoid(gate(0)), tanh(gate(3))));
      lanes.store(memory, job.states.row(1) + at);
      hidden = hn::Mul(sigmoid(gate(1)), tanh(memory));
    } else {
      const Floats update = sigmoid(gate(0));
      const Floats past = hn::Add(part(job.sums, 2), lanes.load(job.bias + at));
      const Floats fresh = tanh(hn::MulAdd(sigmoid(gate(1)), past, part(input, 2)));
      hidden = hn::MulAdd(hn::Sub(splat(1), update), fresh,
                          hn::Mul(update, lanes.load(job.states.data + at)));
    }
    lanes.store(hidden, job.states.data + at);
    lanes.store(hidden, output + at);
  });
}

}  // namespace

HWY_FLATTEN void run_steps(const RecurrentSteps& job) {
  for (std::int64_t step = 0; step < job.steps; ++step) {
    if (element<std::uint8_t>(job.live.row(step)) == 0) {
      std::memset(job.outputs.row(step), 0, job.cells * kBytes<float>);
      continue;
    }
    multiply<8>(job, 0, job.cells * (job.is_lstm ? 4 : 3));
    apply_gates(job, job.inputs.row(step), job.outputs.row(step));
  }
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(run_steps);

void recur(const RecurrentSteps& job) { HWY_DYNAMIC_DISPATCH(run_steps)(job); }

}  // namespace roost::cpu::simd
#endif
