#include "backends/cpu/simd/winograd.h"

// clang-format off
#include "backends/cpu/simd/targets.h"
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>
#include "backends/cpu/simd/vectors-inl.h"
// clang-format on

HWY_BEFORE_NAMESPACE();
namespace roost::cpu::simd::HWY_NAMESPACE {

HWY_FLATTEN void transform_input(const RowPair& pair, std::int64_t channels, MutableBlock to) {
  const RowPair rows = pair;  // A copy, which the stores cannot alias.
  for_each_vector(channels, [&](std::int64_t channel, const auto& lanes) HWY_ATTR {
    const std::int64_t offset = channel * kBytes<float>;
    const auto column = [&](int index) HWY_ATTR {
      return hn::MulAdd(splat(rows.sign), lanes.load(rows.second[index] + offset),
                        lanes.load(rows.first[index] + offset));
    };
    const Floats a = column(0);
    const Floats b = column(1);
    const Floats c = column(2);
    const Floats d = column(3);
    lanes.store(hn::Sub(a, c), to.row(0) + offset);
    lanes.store(hn::Add(b, c), to.row(1) + offset);
    lanes.store(hn::Sub(c, b), to.row(2) + offset);
    lanes.store(hn::Sub(b, d), to.row(3) + offset);
  });
}

HWY_FLATTEN void transform_output(PatchProducts products, MutableBlock to, Extent extent) {
  const std::int64_t row_pitch = kPatchSide * products.cell_pitch;
  for (std::int64_t pixel = 0; pixel < extent.rows; pixel += kPatchStep) {
    const std::byte* patch = products.first.row(pixel / kPatchStep);
    for_each_vector(extent.columns, [&](std::int64_t channel, const auto& lanes) HWY_ATTR {
      const std::int64_t offset = channel * kBytes<float>;
      const auto column = [&](int index) HWY_ATTR {
        const Block cells{patch + index * products.cell_pitch + offset, row_pitch};
        return hn::MulAdd(splat(products.sign),
                          hn::Add(lanes.load(cells.row(1)), lanes.load(cells.row(2))),
                          lanes.load(cells.row(0)));
      };
      const Floats b = column(1);
      const Floats c = column(2);
      lanes.store(hn::Add(column(0), hn::Add(b, c)), to.row(pixel) + offset);
      if (pixel + 1 == extent.rows) return;
      lanes.store(hn::Sub(b, hn::Add(c, column(3))), to.row(pixel + 1) + offset);
    });
  }
}

}  // namespace roost::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace roost::cpu::simd {

HWY_EXPORT(transform_input);
HWY_EXPORT(transform_output);

void transform_patch_row(const RowPair& rows, std::int64_t channels, MutableBlock to) {
  HWY_DYNAMIC_DISPATCH(transform_input)(rows, channels, to);
}

void transform_products(const PatchProducts& products, MutableBlock to, Extent extent) {
  HWY_DYNAMIC_DISPATCH(transform_output)(products, to, extent);
}

}  // namespace roost::cpu::simd
#endif
