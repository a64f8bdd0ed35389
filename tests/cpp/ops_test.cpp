// roost::ops against loops in double precision.
#include <algorithm>
#include <cmath>

#include "support.h"
#include "tensor/device_state.h"

namespace roost::test {
namespace {

ROOST_DEVICE_SUITE(Ops);

using Numbers = std::vector<double>;

std::vector<float> normal(std::size_t count, unsigned seed, float mean = 0) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> distribution(mean, 1);
  std::vector<float> values(count);
  for (float& value : values) value = distribution(engine);
  return values;
}

Numbers numbers_of(const Tensor& tensor) {
  return ops::cast(tensor, DType::float64).to_vector<double>();
}

/// The greatest difference, or NaN if there is one.
double distance(const Tensor& actual, const Numbers& expected) {
  const Numbers numbers = numbers_of(actual);
  if (numbers.size() != expected.size()) return INFINITY;
  double greatest = 0;
  for (std::size_t i = 0; i < numbers.size() && !std::isnan(greatest); ++i) {
    greatest = std::max(std::abs(numbers[i] - expected[i]), greatest);
  }
  return greatest;
}

Numbers element_count(const Numbers& a, const Numbers& b, std::size_t depth) {
  const std::size_t columns = b.size() / depth;
  Numbers result(a.size() / depth * columns);
  for (std::size_t i = 0; i < result.size(); ++i) {
    for (std::size_t k = 0; k < depth; ++k) {
      result[i] += a[i / columns * depth + k] * b[k * columns + i % columns];
    }
  }
  return result;
}

TEST_P(Ops, ArithmeticBroadcastsAndTakesHostOperands) {
  const Tensor column = put<std::int32_t>({7, -9}, {2, 1});
  const Tensor row = put<std::int32_t>({2, -4}).to(roost::device("cpu"));
  const auto elements = [](const Tensor& result) { return result.to_vector<std::int32_t>(); };
  EXPECT_EQ(ops::add(row, column).device(), device());
  EXPECT_THAT(elements(ops::add(column, row)), ElementsAre(9, 3, -7, -13));
  EXPECT_THAT(elements(ops::sub(column, row)), ElementsAre(5, 11, -11, -5));
  EXPECT_THAT(elements(ops::mul(column, row)), ElementsAre(14, -28, -18, 36));
  EXPECT_THAT(elements(ops::div(column, row)), ElementsAre(3, -1, -4, 2));
  EXPECT_THAT(elements(ops::maximum(column, row)), ElementsAre(7, 7, 2, -4));
  EXPECT_THAT(elements(ops::minimum(column, row)), ElementsAre(2, -4, -9, -9));
}

TEST_P(Ops, AChainAcrossStreamsStaysInOrderAndOnTheDevice) {
  const std::shared_ptr<Queue> theirs = device().state().make_queue();
  const Tensor one = put<float>({1}, {});
  Tensor total = put(std::vector<float>(100000));
  const auto count = [&] {
    for (int step = 0; step < 30; ++step) {
      total = ops::add(ops::add(total, one), one, Stream{theirs->handle()});
    }
  };
  EXPECT_EQ(growth("bytes_to_host", count), 0);
  EXPECT_EQ(growth("plans_compiled", count), 0);
  EXPECT_EQ(distance(total, Numbers(100000, 120)), 0);
}

TEST_P(Ops, MatmulReadsATransposedView) {
  const Tensor a = put(normal(2 * 5 * 33, 1), {2, 5, 33});
  const Tensor b = put(normal(7 * 33, 2), {7, 33}).transpose();
  const Tensor result = ops::matmul(a, b);
  EXPECT_THAT(result.shape(), ElementsAre(2, 5, 7));
  EXPECT_LT(distance(result, element_count(numbers_of(a), numbers_of(b), 33)), 1e-4);
}

TEST_P(Ops, SoftmaxTakesAnyAxisAndMaskedCells) {
  const Tensor x = put<float>({1000, -INFINITY, 1000, 0, -INFINITY, std::log(3.0F)}, {3, 2});
  EXPECT_LT(distance(ops::softmax(x, 0), {0.5, 0, 0.5, 0.25, 0, 0.75}), 1e-6);
  EXPECT_LT(distance(ops::softmax(x), {1, 0, 1, 0, 0, 1}), 1e-6);
}

TEST_P(Ops, ArgmaxGivesTheFirstMaximum) {
  const Tensor x = put<float>({1, 5, 5, 7, 0, 7}, {2, 3});
  EXPECT_THAT(ops::argmax(x).to_vector<std::int64_t>(), ElementsAre(3));
  EXPECT_THAT(ops::argmax(x, -1).to_vector<std::int64_t>(), ElementsAre(1, 0));
  EXPECT_THAT(ops::argmax(x, 0, true).shape(), ElementsAre(1, 3));
}

TEST_P(Ops, Conv2dFollowsItsDefinition) {
  const std::vector<float> x = normal(2 * 4 * 7 * 8, 1);
  const std::vector<float> weight = normal(6 * 2 * 3 * 2, 2);
  const std::vector<float> bias = normal(6, 3);
  const Tensor result =
      ops::conv2d(put(x, {2, 4, 7, 8}), put(weight, {6, 2, 3, 2}), put(bias),
                  {.stride = {2, 1}, .padding = {1, 0}, .dilation = {1, 3}, .groups = 2});
  ASSERT_THAT(result.shape(), ElementsAre(2, 6, 4, 5));

  Numbers expected(result.size());
  for (int cell = 0; cell < result.size(); ++cell) {
    const int filter = cell / 20 % 6;
    expected[cell] = bias[filter];
    for (int tap = 0; tap < 12; ++tap) {
      const int plane = cell / 120 * 4 + filter / 3 * 2 + tap / 6;
      const int row = cell / 5 % 4 * 2 - 1 + tap / 2 % 3;
      const int column = cell % 5 + tap % 2 * 3;
      if (row < 0 || row >= 7) continue;
      expected[cell] += x[(plane * 7 + row) * 8 + column] * weight[filter * 12 + tap];
    }
  }
  EXPECT_LT(distance(result, expected), 1e-4);
}

TEST_P(Ops, MaxPool2dIndexesWithinEachPlane) {
  const Tensor x =
      put<float>({1, 2, 3, 9, 5, 4, 7, 8, 6, -1, -2, -3, -4, -5, -6, -7, -8, -9}, {1, 2, 3, 3});
  const auto [output, indices] =
      ops::max_pool2d_with_indices(x, {.kernel_size = {2, 2}, .ceil_mode = true});
  EXPECT_THAT(output.to_vector<float>(), ElementsAre(9, 4, 8, 6, -1, -3, -7, -9));
  EXPECT_THAT(indices.to_vector<std::int64_t>(), ElementsAre(3, 5, 7, 8, 0, 2, 6, 8));
  const Tensor dilated = ops::max_pool2d(
      x, {.kernel_size = {2, 2}, .stride = {{3, 1}}, .padding = {0, 1}, .dilation = {2, 2}});
  EXPECT_THAT(dilated.to_vector<float>(), ElementsAre(8, 7, 8, -2, -1, -2));
}

TEST_P(Ops, BatchNormUsesTheRunningStatistics) {
  const Tensor x = ops::cast(put<float>({1, 10, 3, 40}, {2, 2}), DType::float16);
  ops::BatchNormParameters parameters{put<float>({1, 20}), put<float>({3, 99})};
  parameters.eps = 1;
  EXPECT_LT(distance(ops::batch_norm(x, parameters), {0, -1, 1, 2}), 1e-3);
  parameters.bias = put<float>({2, 4});
  EXPECT_LT(distance(ops::batch_norm(x, parameters), {2, 3, 3, 6}), 1e-3);
  parameters.weight = std::exchange(parameters.bias, std::nullopt);
  EXPECT_LT(distance(ops::batch_norm(x, parameters), {0, -4, 2, 8}), 1e-3);
  EXPECT_EQ(ops::batch_norm(x, parameters).dtype(), DType::float16);
}

TEST_P(Ops, TrainingBatchNormSurvivesALargeMean) {
  for (const std::int64_t cells : {1, 35, 1000}) {
    const std::int64_t count = 12 * cells;
    std::vector<float> x = normal(count * 3, 1, 1e4);
    x.front() += 50;
    const auto result = ops::batch_norm_training(
        put(x, {12, 3, cells}), {put<float>({0, 1, 2}), put<float>({1, 1, 1}),
                                 put<float>({2, 2, 2}), put<float>({1, 1, 1}), 0.25});

    Numbers mean(3);
    Numbers variance(3);
    Numbers output(x.size());
    const auto channel = [&](std::size_t i) { return i / cells % 3; };
    const auto centered = [&](std::size_t i) { return x[i] - mean[channel(i)]; };
    for (std::size_t i = 0; i < x.size(); ++i) mean[channel(i)] += double{x[i]} / count;
    for (std::size_t i = 0; i < x.size(); ++i)
      variance[channel(i)] += std::pow(centered(i), 2) / count;
    for (std::size_t i = 0; i < x.size(); ++i) {
      output[i] = 2 * centered(i) / std::sqrt(variance[channel(i)] + 1e-5) + 1;
    }
    for (int c = 0; c < 3; ++c) {
      mean[c] = 0.75 * c + 0.25 * mean[c];
      variance[c] = 0.75 + 0.25 * variance[c] * count / (count - 1);
    }
    EXPECT_LT(distance(result.output, output), 1e-4) << cells;
    EXPECT_LT(distance(result.running_mean, mean), 1e-3) << cells;
    EXPECT_LT(distance(result.running_var, variance), 1e-4) << cells;
  }
}

TEST_P(Ops, CodesArePackedLowBitsFirstAndRoundToEven) {
  const Tensor x = put<float>({1, -3, 5, 100, -100, 3}, {2, 3});
  const QuantizedTensor int4 =
      ops::quantize(x, {QuantizedType::int4}, put<float>({2}, {}), std::nullopt);
  EXPECT_THAT(bytes_of(int4.packed()), ElementsAre(0xE0, 0x02, 0x87, 0x02));
  EXPECT_THAT(numbers_of(ops::dequantize(int4)), ElementsAre(0, -4, 4, 14, -16, 4));

  const QuantizedTensor uint2 =
      ops::quantize(x, {.type = QuantizedType::uint2, .axis = 0, .zero_points = true},
                    put<float>({4, 100}), put<std::uint8_t>({1, 2}));
  EXPECT_THAT(bytes_of(uint2.packed()), ElementsAre(0b100001, 0b100111));
  EXPECT_THAT(numbers_of(ops::dequantize(uint2)), ElementsAre(0, -4, 4, 100, -100, 0));
}

TEST_P(Ops, FittedCodesAreWithinHalfAStepAndMultiplyAsTheyStand) {
  const std::vector<float> weights = normal(37 * 9, 1);
  const Tensor x = put(normal(3 * 37, 2), {3, 37});
  const std::vector<Quantization> schemes = {
      {.type = QuantizedType::int8},
      {.type = QuantizedType::uint8, .axis = -1, .zero_points = true},
      {.type = QuantizedType::int4, .axis = 0, .block_size = 16},
      {.type = QuantizedType::uint4, .axis = 1, .block_size = 4, .zero_points = true},
      {.type = QuantizedType::int2, .axis = 0, .block_size = 1L << 40, .zero_points = true},
      {.type = QuantizedType::float8_e4m3fn, .axis = 1},
      {.type = QuantizedType::float8_e5m2},
  };
  for (const Quantization& scheme : schemes) {
    SCOPED_TRACE(name_of(scheme.type));
    const QuantizedTensor packed = ops::quantize(put(weights, {37, 9}), scheme);
    const Numbers restored = numbers_of(ops::dequantize(packed));
    const Numbers scales = numbers_of(packed.scales());
    for (std::int64_t i = 0; i < std::ssize(weights); ++i) {
      std::array cell = {i / 9, i % 9};
      std::int64_t group = 0;
      if (const std::optional<int> axis = packed.scheme().axis) {
        cell[*axis] /= std::max<std::int64_t>(scheme.block_size, 1);
        group =
            scheme.block_size == 0 ? cell[*axis] : cell[0] * packed.scales().shape()[1] + cell[1];
      }
      const bool is_float8 = scheme.type >= QuantizedType::float8_e4m3fn;
      const double step =
          is_float8 ? std::abs(weights[i]) / 4 + scales[group] / 256 : scales[group];
      ASSERT_LE(std::abs(restored[i] - weights[i]), step * 0.501) << i;
      ASSERT_LT(scales[group], 8.0 / ((1 << bits_of(scheme.type)) - 2));
    }
    EXPECT_LT(distance(ops::matmul(x, packed), element_count(numbers_of(x), restored, 37)), 1e-4);
  }
}

TEST_P(Ops, QuantizedTensorsCrossTheBusPacked) {
  const QuantizedTensor resident =
      ops::quantize(put(normal(64 * 32, 1), {64, 32}), {.type = QuantizedType::int4, .axis = 0});
  const auto fetch = [&] { resident.to(roost::device("cpu")); };
  EXPECT_EQ(growth("bytes_to_host", fetch), over_the_bus(64 * 16 + 64 * 4));
}

TEST_P(Ops, EmptyAndScalarOperandsWork) {
  const Tensor empty = put<float>({}, {0, 3});
  EXPECT_THAT(ops::softmax(empty).shape(), ElementsAre(0, 3));
  EXPECT_EQ(distance(ops::matmul(empty.transpose(), empty), Numbers(9)), 0);
  const Quantization blocks{.type = QuantizedType::int4, .axis = 0, .block_size = 8};
  EXPECT_THAT(ops::dequantize(ops::quantize(empty, blocks)).shape(), ElementsAre(0, 3));
  const QuantizedTensor one = ops::quantize(put<float>({-7}, {}), {QuantizedType::int4});
  EXPECT_THAT(numbers_of(ops::dequantize(one)), ElementsAre(-7));
  const QuantizedTensor zeros = ops::quantize(put<float>({0, 0}), {QuantizedType::int8});
  EXPECT_THAT(numbers_of(ops::dequantize(zeros)), ElementsAre(0, 0));
}

TEST_P(Ops, ErrorsNameTheOpAndTheCause) {
  const Tensor image = put(normal(18, 1), {1, 2, 3, 3});
  const Tensor pair = put<float>({1, 2});
  EXPECT_EQ(error_of([&] { ops::add(image, pair); }),
            "add: shapes [1, 2, 3, 3] and [2] do not broadcast");
  EXPECT_THAT(error_of([&] { ops::add(pair, put<double>({1})); }), HasSubstr("float64"));
  EXPECT_THAT(error_of([&] { ops::softmax(pair, 1); }), HasSubstr("axis 1"));
  EXPECT_THAT(error_of([&] { ops::conv2d(image, image, pair); }), HasSubstr("bias [2]"));
  EXPECT_THAT(error_of([&] {
                ops::conv2d(image, image, {}, {.stride = {0, 1}});
              }),
              HasSubstr("positive"));
  EXPECT_THAT(error_of([&] { ops::max_pool2d(image, {.padding = {1, 1}}); }), HasSubstr("half"));
  EXPECT_THAT(error_of([&] { ops::batch_norm(image, {pair, image}); }), HasSubstr("running_var"));
  EXPECT_THAT(error_of([&] {
                ops::batch_norm_training(pair.reshape({1, 2}), {pair, pair});
              }),
              HasSubstr("more than one value"));
  EXPECT_THAT(error_of([&] { ops::quantize(pair, {.block_size = 2}); }), HasSubstr("an axis"));
  EXPECT_THAT(error_of([&] { ops::quantize(pair, {}, pair, std::nullopt); }), HasSubstr("scales"));
  EXPECT_THAT(error_of([&] { QuantizedTensor({2}, {}, pair, pair); }), HasSubstr("uint8 [2]"));
}

}  // namespace
}  // namespace roost::test
