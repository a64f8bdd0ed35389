#include "graph/quantized/integer_range.h"

#include <limits>

#include "graph/build.h"

namespace roost {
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

}  // namespace

std::optional<IntegerRange> byte_range(DType dtype) {
  if (dtype == DType::int8) return IntegerRange{-128, 127};
  if (dtype == DType::uint8) return IntegerRange{0, 255};
  return std::nullopt;
}

IntegerRange range_of(Value x) {
  if (const std::optional<Scalar> number = known_scalar(x))
    return {number->integer, number->integer};
  const IntegerRange type = byte_range(x.dtype()).value();
  if (const Value whole = viewed(x); whole.as<Concat>() != nullptr) {
    IntegerRange range{type.high, type.low};
    for (const Value part : whole.node().inputs) range = range.with(range_of(part));
    return range;
  }
  const auto* constant = viewed(x).as<Constant>();
  return constant == nullptr ? type : range_of_bytes(constant->tensor.bytes(), type);
}

}  // namespace roost
