// GroupNorm of channels-last data, in one launch. A cluster of kBlocks blocks takes kBundle
// channels of one image, and each block a stretch of its cells. A thread keeps to one vector of
// channels, and so has no index to divide.
// Needs: Source, Result, cells(a), kWidth, kBundle, kBundles, kBlocks, kEpsilon, kMostCells, which
// is 0 if there is no bound, and kSameOperands: whether Result reads the same for each cell.
#pragma once

#include "team.cuh"

constexpr int kLanes = Source::lanes;
constexpr int kGroups = kBundle / kWidth;
constexpr int kAcross = kBundle / kLanes;
// How many cells a block reads at once.
constexpr int kDown = kThreads / kAcross;
constexpr int kRounds = ceil_div(ceil_div(kMostCells, kBlocks), kDown);
constexpr int kMostInFlight = greater<int>(256 / sizeof(Source::Loaded), 1);
constexpr bool kHolds = kRounds > 0 && kRounds <= kMostInFlight;
constexpr int kInFlight = kHolds ? kRounds : lesser(kMostInFlight, 6);

constexpr int team_size() {
  int team = kThreads;
  while (team * kGroups > kThreads) team /= 2;
  return team;
}

INLINE Index first_cell(const Args& a, int block) {
  return lesser(ceil_div(cells(a), kBlocks) * block, cells(a));
}
INLINE Index cells_of(const Args& a, int block) {
  return first_cell(a, block + 1) - first_cell(a, block);
}

struct Moments {
  float mean;
  // Of the deviations from that.
  float squares;
};

// A thread's cells. They stay in registers if there are few, and else come from the cache again.
class Share {
 public:
  INLINE explicit Share(const Args& a) : a_(a) {
    const int block = blockIdx.x % kBlocks;
    const int line = threadIdx.x / kAcross;
    count_ = line < kDown ? ceil_div(cells_of(a, block) - line, kDown) : 0;
    row_ = Index(blockIdx.x / kBlocks / kBundles) * cells(a) +
           (count_ > 0 ? first_cell(a, block) + line : 0);
    column_ = blockIdx.x / kBlocks % kBundles * kBundle + threadIdx.x % kAcross * kLanes;
  }

  INLINE Result::Loaded first_operands() const { return Result::load(a_, row_, column_); }

  // Calls visit(x, round, row, column).
  template <bool Again, class Visit>
  INLINE void read(Visit visit) {
#pragma unroll 1
    for (int first = 0; first < (kHolds ? kRounds : count_); first += kInFlight) {
      if (!Again || !kHolds) {
#pragma unroll
        for (int i = 0; i < kInFlight; ++i) loaded_[i] = Source::load(a_, row(first + i), column_);
      }
#pragma unroll
      for (int i = 0; i < kInFlight; ++i) {
        if (first + i >= count_) break;
        float x[kLanes];
        Source::compute(a_, loaded_[i], kNoAnchor, x, row(first + i), column_);
        visit(x, first + i, row(first + i), column_);
      }
    }
  }

 private:
  INLINE Index row(int round) const { return row_ + Index(round < count_ ? round : 0) * kDown; }

  const Args& a_;
  int count_;
  Index row_;
  Index column_;
  Source::Loaded loaded_[kInFlight];
};

// Of each of a thread's channels, by Welford's rule, which needs no second pass.
INLINE void measure(Share& share, Moments* each) {
  Moments own[kLanes] = {};
  share.read<false>([&](const float* x, int round, Index /*row*/, Index /*column*/) {
    const float weight = __fdividef(1, round + 1);
#pragma unroll
    for (int i = 0; i < kLanes; ++i) {
      const float deviation = x[i] - own[i].mean;
      own[i].mean += deviation * weight;
      own[i].squares += deviation * (x[i] - own[i].mean);
    }
  });
#pragma unroll
  for (int i = 0; i < kLanes; ++i) each[threadIdx.x * kLanes + i] = own[i];
}

// Of one group in this block, from those of its threads. A team has each group.
INLINE Moments of_block(const Args& a, const Moments* each, int group) {
  constexpr int kTeam = team_size();
  const Index own = cells_of(a, blockIdx.x % kBlocks);
  const auto sum = [&](auto term) {
    float total = 0;
#pragma unroll
    for (int round = 0; round < ceil_div(kDown * kWidth, kTeam); ++round) {
      const int at = round * kTeam + threadIdx.x % kTeam;
      const int line = at / kWidth;
      if (line >= lesser<Index>(kDown, own)) break;
      total += term(each[line * kBundle + group * kWidth + at % kWidth],
                    float(ceil_div(own - line, kDown)));
    }
    return team_reduce<kTeam, 1>(total, [](float x, float y) { return x + y; });
  };
  const float mean = sum([](Moments part, float count) { return part.mean * count; }) /
                     (float(greater<Index>(own, 1)) * kWidth);
  return {mean, sum([&](Moments part, float count) {
            return part.squares + (part.mean - mean) * (part.mean - mean) * count;
          })};
}

INLINE void run(const Args& a) {
  __shared__ Moments each[kThreads * kLanes];
  __shared__ Moments blocks[kBlocks][kGroups];
  __shared__ float2 means_and_scales[kGroups];
  if (kBlocks > 1) cluster_arrive();
  wait_for_inputs();
  Share share(a);
  measure(share, each);
  const Result::Loaded operands = share.first_operands();
  __syncthreads();

  const int group = lesser<int>(threadIdx.x / team_size(), kGroups - 1);
  const Moments own = of_block(a, each, group);
  const bool leads = threadIdx.x == group * team_size();
  if constexpr (kBlocks > 1) {
    cluster_wait();  // A block must have started to be written to.
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      if (leads) *in_block(&blocks[blockIdx.x % kBlocks][group], block) = own;
    }
    cluster_arrive();
    cluster_wait();
  }
  if (leads) {
    const auto part = [&](int block) { return kBlocks > 1 ? blocks[block][group] : own; };
    const float unit = 1.0f / float(cells(a));
    float mean = 0, variance = 0;
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      mean += part(block).mean * (float(cells_of(a, block)) * unit);
    }
#pragma unroll
    for (int block = 0; block < kBlocks; ++block) {
      if (cells_of(a, block) == 0) break;
      const float shift = part(block).mean - mean;
      variance += part(block).squares * (unit / kWidth) +
                  shift * shift * (float(cells_of(a, block)) * unit);
    }
    means_and_scales[group] = {mean, rsqrtf(variance + kEpsilon)};
  }
  __syncthreads();

  float2 by[kLanes];
#pragma unroll
  for (int i = 0; i < kLanes; ++i) {
    by[i] = means_and_scales[(threadIdx.x % kAcross * kLanes + i) / kWidth];
  }
  share.read<true>([&](float* x, int /*round*/, Index row, Index column) {
#pragma unroll
    for (int i = 0; i < kLanes; ++i) x[i] = (x[i] - by[i].x) * by[i].y;
    finish_loaded<Result>(a, kSameOperands ? operands : Result::load(a, row, column), x, row,
                          column);
  });
}
