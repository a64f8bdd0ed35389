// What other threads may do while one compiles. The tracer holds the compiler up, so nothing is
// timed: a run that waited for it would never end.
#include <atomic>
#include <latch>

#include "graph/build.h"
#include "runtime/program.h"
#include "support.h"

namespace roost::test {
namespace {

Tensor numbers(const Shape& shape) {
  const std::vector<float> elements = counting<float>(64);
  return tensor(elements.data(), DType::float32, shape, device("cpu"));
}

// Doubles its input. Compiling for a matrix waits to be released.
struct HeldProgram {
  void expect_doubles(const Shape& shape) {
    const Tensor x = numbers(shape);
    EXPECT_EQ(bytes_of(program.run({&x, 1}).front()), bytes_of(ops::add(x, x)));
  }

  std::latch compiling{1};
  std::latch released{1};
  std::atomic<int> matrix_traces = 0;
  Program program{device("cpu"), {.is_model = true}, {{"x"}}, [this](Graph&, const Values& inputs) {
                    if (inputs[0].rank() == 2 && matrix_traces++ == 0) {
                      compiling.count_down();
                      released.wait();
                    }
                    return Values{inputs[0] + inputs[0]};
                  }};
};

TEST(Compiling, StopsNoRunThatHasAPlan) {
  HeldProgram held;
  held.expect_doubles({3});
  const std::jthread compiler([&] { held.expect_doubles({2, 3}); });
  held.compiling.wait();
  for (std::int64_t length = 2; length < 8; ++length) held.expect_doubles({length});
  held.released.count_down();
}

TEST(Compiling, HappensOnceForThreadsThatWantOnePlan) {
  constexpr int kThreads = 6;
  HeldProgram held;
  std::latch started(kThreads);
  const std::jthread releaser([&] {
    started.wait();
    held.compiling.wait();
    held.released.count_down();
  });
  run_in_threads(kThreads, [&](int thread) {
    started.count_down();
    held.expect_doubles({2 + thread, 3});
  });
  EXPECT_EQ(held.matrix_traces, 1);
}

}  // namespace
}  // namespace roost::test
