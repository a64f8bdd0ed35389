#include "backends/cpu/simd/row_product.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/row_product.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/sums-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {
namespace {

/// Its sums, addends and result have a row for each panel.
struct RowWork {
  const PanelProduct& product;
  std::int64_t panel_bytes;
  Finish finish;
  Target to;
};

template <int kPanels, int kVectors>
struct TileOfPanels {
  HWY_FLATTEN static void run(const RowWork& work, const Place& place) {
    const PanelProduct& product = work.product;
    Sums<kPanels, kVectors> sums(place);
    Block weights =
        Block{product.panel.data, work.panel_bytes}.from(place.row, place.column * kBytes<float>);
    for (const IndexMap::Run& piece : product.pieces) {
      for (std::int64_t index = 0; index < piece.length; ++index) {
        const Floats factor = splat(element<float>(product.rows.front() + piece.offset, index));
        sums.update([&](Floats sum, int panel, int vector) HWY_ATTR {
          return hn::MulAdd(factor, Whole().load(weights.row(panel) + vector * kVectorBytes), sum);
        });
        weights.data += product.panel.pitch;
      }
    }
    sums.store(work.finish, work.to);
  }
};

}  // namespace

void multiply_by_panels(const PanelProduct& product, std::int64_t panels,
                        std::int64_t panel_bytes) {
  const std::int64_t pitch = product.columns * kBytes<float>;
  RowWork work{product, panel_bytes, product.finish, {product.to.data, pitch}};
  for (Block& addend : work.finish.addends) addend.pitch = pitch;
  cover<TileOfPanels>(work, {panels, product.columns});
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(multiply_by_panels);

void multiply_row(const PanelProduct& product, std::int64_t panels, std::int64_t panel_bytes) {
  HWY_DYNAMIC_DISPATCH(multiply_by_panels)(product, panels, panel_bytes);
}

}  // namespace roost::cpu::simd
#endif
