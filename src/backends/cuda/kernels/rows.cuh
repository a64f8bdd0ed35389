// Softmax and Norm. Needs: Source, Result, kThreads, kTeam, kBlocksPerTeam, kHeld, rows(a) and
// columns(a).
#pragma once

#include "team.cuh"

// One thread's share of a row. With Held > 0 that is so many vectors, read once and kept in
// registers; with 0 it is any number, read again on each pass.
template <int Held>
class RowShare {
 public:
  using T = Source::Type;
  static constexpr int lanes = Source::lanes;

  INLINE explicit RowShare(const Args& a) : a_(a) {
    const Index wanted =
        Index(blockIdx.x / kBlocksPerTeam) * (kThreads / kTeam) + threadIdx.x / kTeam;
    row_ = lesser(wanted, rows(a) - 1);
    writes_ = wanted == row_;
    first_ = (blockIdx.x % kBlocksPerTeam * kTeam + threadIdx.x % kTeam) * lanes;
    if constexpr (Held > 0) {
      Source::Loaded loaded[Held];
#pragma unroll
      for (int i = 0; i < Held; ++i) loaded[i] = Source::load(a, row_, clamped(i));
#pragma unroll
      for (int i = 0; i < Held; ++i) {
        Source::compute(a, loaded[i], kNoAnchor, held_[i], row_, clamped(i));
      }
    }
  }

  // Combines term(x) over the row. A change that `term` makes to x lasts only if Held > 0.
  template <int Round, class Term, class Combine>
  INLINE T total(T start, Term term, Combine combine) {
    each_vector([&](T* x, int /*held*/, Index /*column*/) {
      T partial = term(x[0]);
#pragma unroll
      for (int i = 1; i < lanes; ++i) partial = combine(partial, term(x[i]));
      start = combine(start, partial);
    });
    return row_reduce<kTeam, kBlocksPerTeam, Round>(start, combine);
  }

  // Starts the reads of the result's operands, so that they overlap the reductions.
  INLINE void prepare_to_write() {
    if constexpr (kReadsAhead) {
#pragma unroll
      for (int i = 0; i < Held; ++i) operands_[i] = Result::load(a_, row_, clamped(i));
    }
  }

  template <class Transform>
  INLINE void write(Transform transform) {
    if (!writes_) return;
    each_vector([&](T* x, int held, Index column) {
#pragma unroll
      for (int i = 0; i < lanes; ++i) x[i] = transform(x[i]);
      finish_loaded<Result>(a_, kReadsAhead ? operands_[held] : Result::load(a_, row_, column), x,
                            row_, column);
    });
  }

 private:
  static constexpr int kStride = kTeam * kBlocksPerTeam * lanes;
  static constexpr bool kReadsAhead = Held > 0 && Held * sizeof(Result::Loaded) <= 128;

  INLINE Index clamped(int i) const { return lesser(first_ + i * kStride, columns(a_) - lanes); }

  template <class Visit>
  INLINE void each_vector(Visit visit) {
    if constexpr (Held > 0) {
#pragma unroll
      for (int i = 0; i < Held; ++i) {
        if (first_ + i * kStride < columns(a_)) visit(held_[i], i, first_ + i * kStride);
      }
    } else {
#pragma unroll 4
      for (Index column = first_; column < columns(a_); column += kStride) {
        evaluate<Source>(a_, held_[0], row_, column);
        visit(held_[0], 0, column);
      }
    }
  }

  const Args& a_;
  Index row_;
  Index first_;
  bool writes_;
  T held_[greater(Held, 1)][lanes];
  Result::Loaded operands_[greater(Held, 1)];
};

struct Plus {
  template <class T>
  INLINE T operator()(T a, T b) const {
    return a + b;
  }
};

template <bool Fast>
INLINE void softmax(const Args& a) {
  using T = Source::Type;
  RowShare<kHeld> row(a);
  row.prepare_to_write();
  const T largest = row.total<0>(
      fn::lowest<T>(), [](T x) { return x; }, [](T x, T y) { return fn::max(x, y); });
  const auto weight = [&](T x) -> T { return Fast ? __expf(x - largest) : exp(x - largest); };
  const T scale = T(1) / row.total<1>(
                             0, [&](T& x) { return x = weight(x); }, Plus());
  row.write([&](T x) { return (kHeld > 0 ? x : weight(x)) * scale; });
}

// Two passes, since the mean of squares loses the variance when the mean is large.
template <bool Centered>
INLINE void norm(const Args& a, Source::Type epsilon) {
  using T = Source::Type;
  RowShare<kHeld> row(a);
  row.prepare_to_write();
  const T count = T(columns(a));
  T mean = 0;
  if constexpr (Centered) {
    mean = row.total<0>(
               0, [](T x) { return x; }, Plus()) /
           count;
  }
  const T squares = row.total < Centered
                        ? 1
                        : 0 > (
                                  0, [&](T x) { return (x - mean) * (x - mean); }, Plus());
  const T scale = rsqrt(squares / count + epsilon);
  row.write([&](T x) { return (x - mean) * scale; });
}
