// Tensors as values: transfers, views and copies.
#include <algorithm>
#include <cstring>
#include <limits>

#include "runtime/ops/copy_view.h"
#include "support.h"
#include "tensor/device_state.h"

namespace roost::test {
namespace {

ROOST_DEVICE_SUITE(Tensors);

std::vector<DType> number_dtypes() {
  std::vector<DType> dtypes;
  dtypes.reserve(static_cast<std::size_t>(DType::string));
  for (int i = 0; i < static_cast<int>(DType::string); ++i) dtypes.push_back(static_cast<DType>(i));
  return dtypes;
}

/// The bytes that a view should hold, found one index at a time. `base` is what it was cut from,
/// and `first` is the position there of its first element.
std::vector<std::uint8_t> expected_bytes(const std::vector<std::uint8_t>& base, const Tensor& view,
                                         std::int64_t first) {
  const auto size = static_cast<std::int64_t>(size_of(view.dtype()));
  std::vector<std::uint8_t> bytes;
  for (std::int64_t flat = 0; flat < view.size(); ++flat) {
    std::int64_t position = first;
    std::int64_t rest = flat;
    for (std::size_t axis = view.shape().size(); axis-- > 0; rest /= view.shape()[axis]) {
      position += rest % view.shape()[axis] * view.strides()[axis];
    }
    bytes.insert(bytes.end(), base.begin() + position * size, base.begin() + (position + 1) * size);
  }
  return bytes;
}

TEST_P(Tensors, EveryDtypeComesBackExactly) {
  for (const DType dtype : number_dtypes()) {
    for (const Shape& shape : {Shape{}, Shape{0}, Shape{3, 0, 2}, Shape{3, 5}}) {
      const std::vector<std::uint8_t> bytes = random_bytes(
          std::accumulate(shape.begin(), shape.end(), size_of(dtype), std::multiplies()));
      const Tensor resident = tensor(bytes.data(), dtype, shape, device());
      EXPECT_EQ(resident.dtype(), dtype);
      EXPECT_EQ(resident.shape(), shape);
      EXPECT_EQ(resident.device(), device());
      EXPECT_EQ(bytes_of(resident), bytes) << name_of(dtype);
      EXPECT_EQ(bytes_of(resident.copy()), bytes) << name_of(dtype);
    }
  }
}

TEST_P(Tensors, BoolsComeBackAsAVector) {
  const std::array flags = {true, false, true};
  EXPECT_THAT(tensor(flags.data(), DType::boolean, {3}, device()).to_vector<bool>(),
              ElementsAre(true, false, true));
}

TEST_P(Tensors, TransfersOfEverySizeAreStagedBeforeTheyReturn) {
  for (const std::size_t count : {4096, 4097, 65536, (3 << 20) + 5}) {
    const std::vector<std::uint8_t> expected = random_bytes(count);
    std::vector<std::uint8_t> source = expected;
    const Tensor resident = put(source);
    std::fill(source.begin(), source.end(), 0);
    EXPECT_TRUE(bytes_of(resident) == expected) << count;
  }
}

TEST_P(Tensors, ATransferLargerThanAllStagingComesBack) {
  const std::vector<std::int64_t> expected = counting<std::int64_t>((9 << 20) + 1);
  const std::span<const std::byte> wanted = std::as_bytes(std::span(expected));
  const Tensor resident = put(expected);
  EXPECT_EQ(std::memcmp(resident.bytes().data(), wanted.data(), wanted.size()), 0);
}

TEST_P(Tensors, RacingReadsFetchOnce) {
  const std::vector<float> expected = counting<float>(50000);
  const Tensor resident = put(expected);
  const auto read = [&](int /*thread*/) { EXPECT_TRUE(resident.to_vector<float>() == expected); };
  EXPECT_EQ(growth("bytes_to_host", [&] { run_in_threads(8, read); }), over_the_bus(200000));
  EXPECT_EQ(growth("bytes_to_host", [&] { resident.to(roost::device("cpu")).bytes(); }), 0);
}

TEST_P(Tensors, AViewBringsOnlyItsOwnBytes) {
  const Tensor matrix = put(counting<std::int32_t>(300), {100, 3});
  const auto read_row = [&] {
    EXPECT_THAT(matrix.select(0, -1).to_vector<std::int32_t>(), ElementsAre(297, 298, 299));
  };
  const auto read_column = [&] {
    EXPECT_THAT(matrix.select(1, 1).slice(0, {.step = 50}).to_vector<std::int32_t>(),
                ElementsAre(1, 151));
  };
  EXPECT_EQ(growth("bytes_to_host", read_row), over_the_bus(12));
  EXPECT_EQ(growth("bytes_to_host", read_column), over_the_bus(8));
}

TEST_P(Tensors, SlicesFollowPython) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  const Tensor digits = put(counting<std::int32_t>(6));
  const auto sliced = [&](Slice range) { return digits.slice(0, range).to_vector<std::int32_t>(); };
  EXPECT_THAT(sliced({1, -1, 2}), ElementsAre(1, 3));
  EXPECT_THAT(sliced({.start = -2}), ElementsAre(4, 5));
  EXPECT_THAT(sliced({.step = -2}), ElementsAre(5, 3, 1));
  EXPECT_THAT(sliced({kMost, -kMost - 1, -3}), ElementsAre(5, 2));
  EXPECT_THAT(sliced({.step = kMost}), ElementsAre(0));
  EXPECT_THAT(sliced({.step = -kMost - 1}), ElementsAre(5));
  EXPECT_THAT(sliced({4, 2}), ElementsAre());
}

TEST_P(Tensors, ReshapeCopiesOnlyWhenItMust) {
  const Tensor cube = put(counting<std::int32_t>(24), {2, 3, 4});
  const auto view = [&] {
    EXPECT_THAT(cube.reshape({-1, 4}).shape(), ElementsAre(6, 4));
    EXPECT_THAT(cube.slice(2, {.step = 2}).reshape({3, 4}).strides(), ElementsAre(8, 2));
    EXPECT_THAT(cube.transpose({2, 0, 1}).reshape({2, 2, 6}).strides(), ElementsAre(2, 1, 4));
  };
  const auto flatten = [&] {
    EXPECT_THAT(cube.select(2, 0).transpose().reshape({6}).to_vector<std::int32_t>(),
                ElementsAre(0, 12, 4, 16, 8, 20));
  };
  EXPECT_EQ(growth("bytes_copied", view), 0);
  EXPECT_EQ(growth("bytes_copied", flatten), 24);
}

TEST_P(Tensors, StridedViewsAreGatheredByTheHostAndByTheKernel) {
  for (const DType dtype : {DType::uint8, DType::float16, DType::float32, DType::int64}) {
    const std::vector<std::uint8_t> bytes = random_bytes(3 * 70 * 37 * size_of(dtype));
    const Tensor base = tensor(bytes.data(), dtype, {3, 70, 37}, device());
    const std::vector<std::pair<Tensor, std::int64_t>> views = {
        {base.transpose({0, 2, 1}), 0},
        {base.slice(2, {.start = 1}), 1},
        {base.slice(1, {.step = -3}).transpose(), 69 * 37},
    };
    for (const auto& [view, first] : views) {
      const std::vector<std::uint8_t> expected = expected_bytes(bytes, view, first);
      EXPECT_TRUE(bytes_of(view) == expected) << name_of(dtype);
      EXPECT_TRUE(bytes_of(ops::copy_view(view, device().state().queue())) == expected);
    }
  }
}

TEST_P(Tensors, ViewsOfNewSizesShareAPlan) {
  const auto copy_columns = [&](std::int64_t rows, std::int64_t columns) {
    const Tensor matrix = put(counting<std::int16_t>(rows * columns), {rows, columns});
    const Tensor copy = ops::copy_view(matrix.slice(1, {.start = 1}), device().state().queue());
    EXPECT_EQ(copy.to_vector<std::int16_t>().back(), rows * columns - 1);
  };
  copy_columns(11, 14);
  EXPECT_EQ(growth("plans_compiled", [&] { copy_columns(13, 22); }), 0);
}

TEST_P(Tensors, UnalignedBytesMoveAsWords) {
  const std::vector<std::uint8_t> bytes = random_bytes(256);
  const Tensor base = put(bytes);
  for (const std::int64_t start : {1, 8, 15, 251}) {
    for (const std::int64_t stop : {253, 256}) {
      const Tensor copy = ops::copy_view(base.slice(0, {start, stop}), device().state().queue());
      EXPECT_EQ(bytes_of(copy), std::vector(bytes.begin() + start, bytes.begin() + stop));
    }
  }
}

TEST_P(Tensors, CopyCountsRowMajorBytes) {
  const Tensor matrix = put(counting<std::int32_t>(6), {2, 3});
  const auto copy_rest = [&] {
    EXPECT_THAT(matrix.copy(12).to_vector<std::int32_t>(), ElementsAre(3, 4, 5));
  };
  EXPECT_EQ(growth("bytes_copied", copy_rest), 12);
  EXPECT_THAT(matrix.copy().shape(), ElementsAre(2, 3));
  EXPECT_THAT(matrix.copy(24).shape(), ElementsAre(0));
  EXPECT_THAT(matrix.transpose().copy(4, Shape{2, 2}).to_vector<std::int32_t>(),
              ElementsAre(3, 1, 4, 2));
}

TEST_P(Tensors, CopyIntoReplacesWhatWasReadBefore) {
  const Tensor target = put<std::int32_t>({9, 9, 9, 9});
  EXPECT_THAT(target.to_vector<std::int32_t>(), ElementsAre(9, 9, 9, 9));
  put(counting<std::int32_t>(6)).copy_into(target.slice(0, {1, 3}), 16);
  EXPECT_THAT(target.to_vector<std::int32_t>(), ElementsAre(9, 4, 5, 9));
  target.copy_into(target.slice(0, {.start = 2}));
  EXPECT_THAT(target.to_vector<std::int32_t>(), ElementsAre(9, 4, 9, 4));
}

TEST_P(Tensors, BadCopiesAreRefused) {
  const Tensor source = put(counting<float>(8));
  EXPECT_THAT(error_of([&] { source.copy(2); }), HasSubstr("misaligned"));
  EXPECT_THAT(error_of([&] { source.copy(36); }), HasSubstr("out of bounds"));
  EXPECT_THAT(error_of([&] { source.copy(4, Shape{8}); }), HasSubstr("out of bounds"));
  EXPECT_THAT(error_of([&] { source.copy(~std::uint64_t{3}, Shape{2}); }),
              HasSubstr("out of bounds"));
  EXPECT_THAT(error_of([&] { source.copy(0, Shape{1L << 32, 1L << 32}); }), HasSubstr("too many"));
  EXPECT_THAT(error_of([&] { source.copy_into(source.slice(0, {3, 7})); }), HasSubstr("overlap"));
  EXPECT_THAT(error_of([&] { source.copy_into(put<double>({1})); }), HasSubstr("into float64"));
  EXPECT_THAT(error_of([&] { source.copy_into(source.copy().slice(0, {.step = 2})); }),
              HasSubstr("not row-major"));
}

TEST_P(Tensors, BadViewsAreRefused) {
  const Tensor matrix = put(counting<float>(6), {2, 3});
  EXPECT_EQ(error_of([&] { matrix.reshape({4, -1}); }), "cannot reshape [2, 3] to [4, -1]");
  EXPECT_THAT(error_of([&] { matrix.reshape({-1, -1}); }), HasSubstr("cannot reshape"));
  EXPECT_THAT(error_of([&] { matrix.transpose({0, 0}); }), HasSubstr("each axis"));
  EXPECT_THAT(error_of([&] { matrix.slice(2, {}); }), HasSubstr("no axis 2"));
  EXPECT_THAT(error_of([&] { matrix.slice(0, {.step = 0}); }), HasSubstr("step"));
  EXPECT_THAT(error_of([&] { matrix.select(1, 3); }), HasSubstr("out of range"));
  EXPECT_THAT(error_of([&] { matrix.to_vector<double>(); }), HasSubstr("holds float32"));
  EXPECT_THAT(error_of([&] { put<float>({1}, {-1}); }), HasSubstr("negative"));
  EXPECT_THAT(error_of([&] { tensor(nullptr, DType::int8, {1}, device()); }), HasSubstr("null"));
}

TEST_P(Tensors, StringsStayOnTheHost) {
  const std::string long_text(100, 'x');
  const Tensor column = string_tensor({"a", "", long_text, "d"}, {2, 2}).select(1, 0).copy();
  EXPECT_THAT(column.strings(), ElementsAre("a", long_text));
  EXPECT_THAT(error_of([&] { column.to(device()); }),
              HasSubstr(GetParam() == "cpu" ? "no error" : "strings stay on the CPU"));
}

}  // namespace
}  // namespace roost::test
