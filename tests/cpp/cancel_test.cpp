#include "roost/cancel.h"

#include "support.h"

namespace roost::test {
namespace {

TEST(CancelScope, EveryScopeOfThisThreadIsAskedWhileItLives) {
  bool stop = false;
  {
    const CancelScope outer([&] { return stop; });
    const CancelScope inner([] { return false; });
    EXPECT_NO_THROW(CancelScope::check());
    stop = true;
    EXPECT_EQ(error_of(CancelScope::check), "the run was cancelled");
    run_in_threads(1, [](int /*thread*/) { EXPECT_NO_THROW(CancelScope::check()); });
  }
  EXPECT_NO_THROW(CancelScope::check());
}

}  // namespace
}  // namespace roost::test
