// The loop of a PanelGemm, for any kind of 32-bit element. Included once for each target.
#if defined(ROOST_CPU_PANEL_GEMM_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROOST_CPU_PANEL_GEMM_INL_H
#undef ROOST_CPU_PANEL_GEMM_INL_H
#else
#define ROOST_CPU_PANEL_GEMM_INL_H
#endif

#include "backends/cpu/simd/panel_gemm.h"
#include "backends/cpu/simd/sums-inl.h"

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {

static_assert(kMaxRows == kPanelRows);

struct PanelWork {
  const PanelGemm& job;
  /// The prefetches are spread evenly: each row of the result takes a share of what is upcoming,
  /// and each step of a tile's loop moves on by `prefetch_step` for each of the tile's rows.
  const std::byte* upcoming;
  std::int64_t prefetch_share;
  std::int64_t prefetch_step;
  /// The last addend that differs from row to row, or else the result.
  Block residual;
};

constexpr std::int64_t kStepsPerRow = 8;
/// The panel streams from the second-level cache, faster than the processor foresees.
constexpr std::int64_t kPanelLead = 768;
constexpr int kToFirstLevel = 3;
constexpr int kToSecondLevel = 2;

template <int kVectors, int kLocality>
HWY_INLINE void prefetch(const std::byte* vectors) {
  ROOST_UNROLLED
  for (std::int64_t line = 0; line < kVectors * kVectorBytes; line += kCacheLine) {
    __builtin_prefetch(vectors + line, 0, kLocality);
  }
}

template <class Terms, int kRows, int kVectors>
struct TileGemm {
  using Lane = typename Terms::Lane;
  using Vector = hn::Vec<Tag<Lane>>;

  HWY_FLATTEN static void run(const PanelWork& work, const Place& place) {
    const PanelGemm& job = work.job;
    Sums<kRows, kVectors, Lane> sums(place);
    const std::int64_t across = place.column * kBytes<Lane>;
    const std::byte* panel = job.panel.data + across;
    const std::int64_t pitch = job.panel.pitch;
    const std::byte* upcoming = work.upcoming + place.row * work.prefetch_share;
    const std::int64_t prefetch_step = work.prefetch_step * kRows;
    const std::byte* rows[kRows];
    ROOST_UNROLLED
    for (int row = 0; row < kRows; ++row) rows[row] = job.rows[place.row + row];

    const auto accumulate = [&](std::int64_t offset, std::int64_t end) HWY_ATTR {
      for (; offset != end; offset += kBytes<Lane>) {
        Vector right[kVectors];
        ROOST_UNROLLED
        for (int vector = 0; vector < kVectors; ++vector) {
          right[vector] = Whole().load<Lane>(panel + vector * kVectorBytes);
        }
        sums.update([&](Vector sum, int row, int vector) HWY_ATTR {
          return Terms::add(hn::Set(Tag<Lane>(), element<Lane>(rows[row] + offset)), right[vector],
                            sum);
        });
        if (kRows > kMaxRows / 2 && kVectors > kMaxVectors / 2)
          prefetch<kVectors, kToFirstLevel>(panel + kPanelLead);
        prefetch<1, kToSecondLevel>(upcoming);
        upcoming += prefetch_step;
        panel += pitch;
      }
    };

    // A row of the result is requested every few steps: all at once, they would stall the loop.
    std::int64_t fetched = job.result_is_cold ? 0 : kRows;
    for (const IndexMap::Run& piece : job.pieces) {
      const std::int64_t end = piece.offset + piece.length * kBytes<Lane>;
      for (std::int64_t offset = piece.offset; offset != end;) {
        std::int64_t stop = end;
        if (kVectors > 1 && fetched < kRows) {
          const std::int64_t row = place.row + fetched++;
          prefetch<kVectors, kToSecondLevel>(work.residual.row(row) + across);
          prefetch<kVectors, kToSecondLevel>(job.to.row(row) + across);
          stop = std::min(end, offset + kStepsPerRow * kBytes<Lane>);
        }
        accumulate(offset, stop);
        offset = stop;
      }
    }
    sums.store(job.finish, job.to);
  }
};

template <class Terms>
struct TileProducts {
  template <int kRows, int kVectors>
  using Sized = TileGemm<Terms, kRows, kVectors>;
};

/// `Terms::add(left, right, sum)` adds the products of two vectors of `Terms::Lane`.
template <class Terms>
void multiply_by(const PanelGemm& job) {
  const std::int64_t rows = std::ssize(job.rows);
  PanelWork work{job, job.panel.data, 0, 0, job.to};
  for (const Block& addend : std::span(job.finish.addends).first(job.finish.addend_count)) {
    if (addend.pitch != 0) work.residual = addend;
  }
  std::int64_t depth = 0;
  for (const IndexMap::Run& piece : job.pieces) depth += piece.length;
  if (depth > 0 && !job.upcoming.empty()) {
    work.upcoming = job.upcoming.data();
    // With few rows there is time for only the start of it, a cache line at a step.
    work.prefetch_step = std::min(divide_up(std::ssize(job.upcoming), rows * depth),
                                  kCacheLine / std::min(rows, kPanelRows));
    work.prefetch_share = work.prefetch_step * depth;
  }
  cover<TileProducts<Terms>::template Sized>(work, {rows, job.columns});
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
