// Softmax and Norm. Needs: Source, Result, kTeam, kBlocksPerTeam, kHeld, kFastExp, rows(a),
// columns(a), and with kNormalizes kCentered and kEpsilon.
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

  // A change that `visit` makes to a vector lasts only if Held > 0.
  template <class Visit>
  INLINE void read(Visit visit) {
    each_vector([&](T* x, int /*held*/, Index /*column*/) { visit(x); });
  }

  // Of term(x), over the whole row.
  template <int Round, class Term>
  INLINE T sum(Term term) {
    T own = 0;
    read([&](const T* x) {
      T partial = term(x[0]);
#pragma unroll
      for (int i = 1; i < lanes; ++i) partial += term(x[i]);
      own += partial;
    });
    return row_reduce<kTeam, kBlocksPerTeam, Round>(own, [](T x, T y) { return x + y; });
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
      walk<Source, kStride>(
          first_, columns(a_), [&](Index column) { return Source::load(a_, row_, column); },
          [&](const Source::Loaded& loaded, Index column) {
            Source::compute(a_, loaded, kNoAnchor, held_[0], row_, column);
            visit(held_[0], 0, column);
          });
    }
  }

  const Args& a_;
  Index row_;
  Index first_;
  bool writes_;
  T held_[greater(Held, 1)][lanes];
  Result::Loaded operands_[greater(Held, 1)];
};

// Each thread weighs its elements against its own largest, so the row needs one reduction only.
template <bool Fast>
INLINE void softmax(const Args& a) {
  using T = Source::Type;
  struct Weights {
    T largest;
    T total;
  };
  const auto weight = [](T x, T largest) -> T {
    const T distance = x - (largest == fn::lowest<T>() ? T(0) : largest);
    return Fast ? __expf(distance) : exp(distance);
  };
  RowShare<kHeld> row(a);
  row.prepare_to_write();
  Weights own = {fn::lowest<T>(), 0};
  const auto raise = [&](const T* x) {
#pragma unroll
    for (int i = 0; i < Source::lanes; ++i) own.largest = fn::max(own.largest, x[i]);
  };
  if (kHeld > 0) row.read(raise);
  row.read([&](T* x) {
    if (kHeld == 0) {
      const T before = own.largest;
      raise(x);
      own.total *= weight(before, own.largest);
    }
    T partial = 0;
#pragma unroll
    for (int i = 0; i < Source::lanes; ++i) partial += x[i] = weight(x[i], own.largest);
    own.total += partial;
  });
  const Weights all = row_reduce<kTeam, kBlocksPerTeam, 0>(own, [&](Weights x, Weights y) {
    const T largest = fn::max(x.largest, y.largest);
    return Weights{largest, fn::mul(x.total, weight(x.largest, largest)) +
                                fn::mul(y.total, weight(y.largest, largest))};
  });
  const T scale = (kHeld > 0 ? weight(own.largest, all.largest) : T(1)) / all.total;
  row.write([&](T x) { return (kHeld > 0 ? x : weight(x, all.largest)) * scale; });
}

// Two passes, since the mean of squares loses the variance when the mean is large.
template <bool Centered>
INLINE void norm(const Args& a, Source::Type epsilon) {
  using T = Source::Type;
  RowShare<kHeld> row(a);
  row.prepare_to_write();
  const T count = T(columns(a));
  const T mean = Centered ? row.sum<0>([](T x) { return x; }) / count : T(0);
  const T squares = row.sum < Centered ? 1 : 0 > ([&](T x) { return (x - mean) * (x - mean); });
  const T scale = rsqrt(squares / count + epsilon);
  row.write([&](T x) { return (x - mean) * scale; });
}

INLINE void run(const Args& a) {
  wait_for_inputs();
#if kNormalizes
  norm<kCentered>(a, kEpsilon);
#else
  softmax<kFastExp>(a);
#endif
}
