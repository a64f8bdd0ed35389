#include "backends/cpu/integer_range.h"

#include <algorithm>
#include <limits>

#include "graph/build.h"

namespace roost::cpu {
namespace {

// With the sign bit flipped, int8 orders as uint8 does.
IntegerRange range_of_bytes(std::span<const std::byte> bytes, const IntegerRange& type) {
  // A loop of a fixed length becomes vector instructions.
  constexpr std::size_t kStretch = 1024;
  const auto flip = static_cast<std::uint8_t>(-type.low);
  std::uint8_t low = std::numeric_limits<std::uint8_t>::max();
  std::uint8_t high = 0;
  const auto include = [&](const auto part) {
    for (const std::byte byte : part) {
      const std::uint8_t code = std::to_integer<std::uint8_t>(byte) ^ flip;
      low = code < low ? code : low;
      high = code > high ? code : high;
    }
  };
  for (; bytes.size() >= kStretch; bytes = bytes.subspan(kStretch))
    include(bytes.first<kStretch>());
  include(bytes);
  return {type.low + low, type.low + high};
}

std::optional<IntegerRange> range_of_dims(const Dims& dims) {
  if (!std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_constant(); })) {
    return std::nullopt;
  }
  const Shape values = hints(dims);
  const auto [low, high] = std::minmax_element(values.begin(), values.end());
  return IntegerRange{*low, *high};
}

std::optional<IntegerRange> range_of_difference(Value x) {
  using Limits = std::numeric_limits<std::int32_t>;
  const std::optional<IntegerRange> a = range_of(x.input(0));
  const std::optional<IntegerRange> b = a ? range_of(x.input(1)) : std::nullopt;
  if (!a || !b) return std::nullopt;
  const IntegerRange range{a->low - b->high, a->high - b->low};
  return range.within({Limits::min(), Limits::max()}) ? std::optional(range) : std::nullopt;
}

// A chain of differences is left alone, so that the search stays short.
bool is_difference(Value x) { return is_map(viewed(x), Function::sub); }

}  // namespace

std::optional<IntegerRange> byte_range(DType dtype) {
  if (dtype == DType::int8) return IntegerRange{-128, 127};
  if (dtype == DType::uint8) return IntegerRange{0, 255};
  return std::nullopt;
}

std::optional<IntegerRange> range_of(Value x) {
  if (product(x.shape()).hint() == 0) return std::nullopt;
  if (x.as<View>() != nullptr) return range_of(x.input(0));
  if (const auto* values = x.as<DimValues>()) return range_of_dims(values->elements);
  if (const std::optional<IntegerRange> type = byte_range(x.dtype())) {
    const auto* constant = x.as<Constant>();
    return constant == nullptr ? type : range_of_bytes(constant->tensor.bytes(), *type);
  }
  if (x.dtype() != DType::int32) return std::nullopt;
  if (const std::optional<Scalar> number = known_scalar(x)) {
    return IntegerRange{number->integer, number->integer};
  }
  if (is_map(x, Function::cast) && byte_range(x.input(0).dtype())) return range_of(x.input(0));
  if (!is_map(x, Function::sub) || is_difference(x.input(0)) || is_difference(x.input(1))) {
    return std::nullopt;
  }
  return range_of_difference(x);
}

}  // namespace roost::cpu
