// Sixteen threads share everything, from its first use on. `make sanitize-threads` watches them.
#include "small_model.h"
#include "support.h"

namespace roost::test {
namespace {

constexpr int kThreads = 16;
constexpr int kShapes = 6;
constexpr std::int64_t kWidth = 192;

Tensor matrix(std::int64_t rows) {
  std::vector<float> elements;
  for (const std::uint8_t byte : random_bytes(rows * kWidth)) elements.push_back(byte % 7 - 3);
  return tensor(elements.data(), DType::float32, {rows, kWidth}, device("cpu"));
}

Session session(const std::vector<ModelNode>& nodes, int threads) {
  return session_of({"x", "w"}, nodes, {.device = "cpu", .threads = threads});
}

void expect_single_threaded_answers(const std::vector<ModelNode>& nodes) {
  const Session alone = session(nodes, 1);
  std::vector<Feed> feeds;
  std::vector<std::vector<std::uint8_t>> expected;
  for (int shape = 0; shape < kShapes; ++shape) {
    feeds.push_back({{"x", matrix(1 + 9 * shape)}, {"w", matrix(kWidth).transpose()}});
    expected.push_back(bytes_of(alone.run(feeds.back()).front()));
  }

  const Session shared = session(nodes, 3);
  Cache& cache = shared.device().cache();
  const auto key = [](int shape) { return "answer " + std::to_string(shape); };
  run_in_threads(kThreads, [&](int thread) {
    for (int round = 0; round < kShapes; ++round) {
      const int shape = (thread + round) % kShapes;
      const Session used = round == thread ? session(nodes, 2) : shared;
      cache.set(key(shape), used.run(feeds[shape]).front());
      // Another thread's answer may have taken its place.
      EXPECT_TRUE(bytes_of(cache.get(key(shape))) == expected[shape]);
      if (thread == 0) shared.device().trim();
    }
  });
  for (int shape = 0; shape < kShapes; ++shape) cache.erase(key(shape));
}

TEST(Threads, ShareASessionOfOnePlan) {
  expect_single_threaded_answers(
      {{"MatMul", {"x", "w"}, "product"}, {"Softmax", {"product"}, "y"}});
}

TEST(Threads, ShareASessionThatTheyCutIntoSegments) {
  expect_single_threaded_answers({{"MatMul", {"x", "w"}, "product"},
                                  {"Relu", {"product"}, "positive"},
                                  {"NonZero", {"positive"}, "places"},
                                  {"Unique", {"x"}, "values"},
                                  {"Size", {"values"}, "count"},
                                  {"Add", {"places", "count"}, "y"}});
}

TEST(Threads, ShareOpsAndViews) {
  const Tensor x = matrix(kWidth).transpose();
  const Tensor copy = x.copy();
  std::vector<std::vector<std::uint8_t>> answers(kThreads);
  run_in_threads(kThreads, [&](int thread) {
    EXPECT_TRUE(bytes_of(x) == bytes_of(copy));
    answers[thread] = bytes_of(ops::matmul(x.slice(0, {.stop = 24}), x));
  });
  EXPECT_THAT(answers, ::testing::Each(bytes_of(ops::matmul(copy.slice(0, {.stop = 24}), copy))));
}

}  // namespace
}  // namespace roost::test
