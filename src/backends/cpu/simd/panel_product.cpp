#include "backends/cpu/simd/panel_product.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/panel_product.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/sums-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

static_assert(kMaxRows == kPanelRows);

struct Work {
  const PanelProduct& product;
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

template <int kRows, int kVectors>
struct Multiply {
  HWY_FLATTEN static void run(const Work& work, const Place& place) {
    const PanelProduct& product = work.product;
    Sums<kRows, kVectors> sums(place);
    const std::int64_t across = place.column * kBytes<float>;
    const std::byte* panel = product.panel.data + across;
    const std::int64_t pitch = product.panel.pitch;
    const std::byte* upcoming = work.upcoming + place.row * work.prefetch_share;
    const std::int64_t prefetch_step = work.prefetch_step * kRows;
    const std::byte* rows[kRows];
    ROOST_UNROLLED
    for (int row = 0; row < kRows; ++row) rows[row] = product.rows[place.row + row];

    const auto accumulate = [&](std::int64_t offset, std::int64_t end) HWY_ATTR {
      for (; offset != end; offset += kBytes<float>) {
        Floats right[kVectors];
        ROOST_UNROLLED
        for (int vector = 0; vector < kVectors; ++vector) {
          right[vector] = Whole().load(panel + vector * kVectorBytes);
        }
        sums.update([&](Floats sum, int row, int vector) HWY_ATTR {
          return hn::MulAdd(splat(element<float>(rows[row] + offset)), right[vector], sum);
        });
        if (kRows > kMaxRows / 2 && kVectors > kMaxVectors / 2)
          prefetch<kVectors, kToFirstLevel>(panel + kPanelLead);
        prefetch<1, kToSecondLevel>(upcoming);
        upcoming += prefetch_step;
        panel += pitch;
      }
    };

    // A row of the result is requested every few steps: all at once, they would stall the loop.
    std::int64_t fetched = product.result_is_cold ? 0 : kRows;
    for (const IndexMap::Run& piece : product.pieces) {
      const std::int64_t end = piece.offset + piece.length * kBytes<float>;
      for (std::int64_t offset = piece.offset; offset != end;) {
        std::int64_t stop = end;
        if (kVectors > 1 && fetched < kRows) {
          const std::int64_t row = place.row + fetched++;
          prefetch<kVectors, kToSecondLevel>(work.residual.row(row) + across);
          prefetch<kVectors, kToSecondLevel>(product.to.row(row) + across);
          stop = std::min(end, offset + kStepsPerRow * kBytes<float>);
        }
        accumulate(offset, stop);
        offset = stop;
      }
    }
    sums.store(product.finish, product.to);
  }
};

}  // namespace

std::int64_t widest_panel() { return kMaxColumns; }

void multiply(const PanelProduct& product) {
  const std::int64_t rows = std::ssize(product.rows);
  Work work{product, product.panel.data, 0, 0, product.to};
  for (const Block& addend : std::span(product.finish.addends).first(product.finish.addend_count)) {
    if (addend.pitch != 0) work.residual = addend;
  }
  std::int64_t depth = 0;
  for (const IndexMap::Run& piece : product.pieces) depth += piece.length;
  if (depth > 0 && !product.upcoming.empty()) {
    work.upcoming = product.upcoming.data();
    // With few rows there is time for only the start of it, a cache line at a step.
    work.prefetch_step = std::min(divide_up(std::ssize(product.upcoming), rows * depth),
                                  kCacheLine / std::min(rows, kPanelRows));
    work.prefetch_share = work.prefetch_step * depth;
  }
  cover<Multiply>(work, {rows, product.columns});
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(widest_panel);
HWY_EXPORT(multiply);

std::int64_t panel_width() { return HWY_DYNAMIC_DISPATCH(widest_panel)(); }

void multiply_panel(const PanelProduct& product) { HWY_DYNAMIC_DISPATCH(multiply)(product); }

}  // namespace roost::cpu::simd
#endif
