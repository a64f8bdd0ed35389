#include "backends/cpu/simd/gemv.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/gemv.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/sums-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

/// Its sums, addends and result have a row for each panel.
struct RowWork {
  const PanelGemm& job;
  std::int64_t panel_bytes;
  Finish finish;
  MutableBlock to;
};

template <int kPanels, int kVectors>
struct TileOfPanels {
  HWY_FLATTEN static void run(const RowWork& work, const Place& place) {
    const PanelGemm& job = work.job;
    Sums<kPanels, kVectors> sums(place);
    Block weights =
        Block{job.panel.data, work.panel_bytes}.from(place.row, place.column * kBytes<float>);
    for (const IndexMap::Run& piece : job.pieces) {
      for (std::int64_t index = 0; index < piece.length; ++index) {
        const Floats factor = splat(element<float>(job.rows.front() + piece.offset, index));
        sums.update([&](Floats sum, int panel, int vector) HWY_ATTR {
          return hn::MulAdd(factor, Whole().load(weights.row(panel) + vector * kVectorBytes), sum);
        });
        weights.data += job.panel.pitch;
      }
    }
    sums.store(work.finish, work.to);
  }
};

}  // namespace

void multiply_by_panels(const PanelGemm& job, std::int64_t panels, std::int64_t panel_bytes) {
  const std::int64_t pitch = job.columns * kBytes<float>;
  RowWork work{job, panel_bytes, job.finish, {job.to.data, pitch}};
  for (Block& addend : work.finish.addends) addend.pitch = pitch;
  cover<TileOfPanels>(work, {panels, job.columns});
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(multiply_by_panels);

void multiply_row(const PanelGemm& job, std::int64_t panels, std::int64_t panel_bytes) {
  HWY_DYNAMIC_DISPATCH(multiply_by_panels)(job, panels, panel_bytes);
}

}  // namespace roost::cpu::simd
#endif
