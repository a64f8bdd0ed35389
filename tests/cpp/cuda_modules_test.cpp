#include "backends/cuda/compiler/modules.h"
#include "small_model.h"
#include "support.h"

namespace roost::test {
namespace {

class CudaModules : public OnEveryDevice {};
INSTANTIATE_TEST_SUITE_P(, CudaModules, ::testing::Values("cuda"),
                         [](const auto& test) { return test.param; });

TEST_P(CudaModules, IdleOnesAreUnloadedAndHeldOnesStay) {
  const Feed feed = {{"x", put<float>({-1.5F, 2.5F})}};
  const auto open = [&](const std::string& op) {
    return session_of({"x"}, {{op, {"x"}, "y"}}, {.device = device().name()});
  };
  const auto compiles_for = [&](const Session& session, const std::vector<float>& expected) {
    return growth("kernels_compiled",
                  [&] { EXPECT_EQ(session.run(feed).front().to_vector<float>(), expected); });
  };
  const Session held = open("Floor");
  compiles_for(held, {-2, 2});
  const Tensor in_flight = open("Ceil").run(feed).front();

  cuda::unload_idle_modules(static_cast<cuda::Gpu&>(device().state()), 0);
  EXPECT_THAT(in_flight.to_vector<float>(), ElementsAre(-1, 3));
  EXPECT_EQ(compiles_for(held, {-2, 2}), 0);
  EXPECT_EQ(compiles_for(open("Floor"), {-2, 2}), 0);
  EXPECT_EQ(compiles_for(open("Ceil"), {-1, 3}), 1);
}

}  // namespace
}  // namespace roost::test
