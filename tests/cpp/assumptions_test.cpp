#include "backends/gpu/assumptions.h"

#include "support.h"

namespace roost::test {
namespace {

// 64-bit positions are right for any size, but GEMMs take twice as long with them.
TEST(WideIndices, APlanServesOnlyItsOwnSideOfTheLimit) {
  constexpr std::int64_t kFew = 1 << 10;
  constexpr std::int64_t kMany = 1 << 21;
  for (const std::int64_t rows : {kFew, kMany}) {
    Guards guards;
    Schedule schedule;
    schedule.slots.push_back({.shape = {guards.add_symbol(rows), 1 << 10}});
    EXPECT_EQ(gpu::needs_wide_indices(schedule, guards, true), rows == kMany);
    EXPECT_EQ(guards.hold(Shape{kFew + 1}), rows == kFew);
    EXPECT_EQ(guards.hold(Shape{kMany + 1}), rows == kMany);
  }
}

}  // namespace
}  // namespace roost::test
