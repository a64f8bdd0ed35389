// The six types that arithmetic is done in, and loops that apply a scalar function to blocks.
#pragma once

#include <cstdint>
#include <utility>

#include "backends/cpu/block.h"
#include "roost/dtype.h"

namespace roost::cpu {

/// Narrow floats compute as float32. Narrow integers compute as int32, and bool as 0 or 1 in one.
constexpr DType lane_type(DType dtype) {
  switch (dtype) {
    case DType::float16:
    case DType::bfloat16:
    case DType::float8_e4m3fn:
    case DType::float8_e5m2: return DType::float32;
    case DType::int8:
    case DType::int16:
    case DType::uint8:
    case DType::uint16:
    case DType::boolean: return DType::int32;
    default: return dtype;
  }
}

inline std::int64_t bytes_of(DType dtype) { return static_cast<std::int64_t>(size_of(dtype)); }
inline std::int64_t lane_bytes(DType dtype) { return bytes_of(lane_type(dtype)); }

/// Calls `visit` with a zero of the dtype's lane type.
template <class Visit>
auto visit_lane(DType dtype, const Visit& visit) {
  switch (lane_type(dtype)) {
    case DType::float32: return visit(float{});
    case DType::float64: return visit(double{});
    case DType::int32: return visit(std::int32_t{});
    case DType::uint32: return visit(std::uint32_t{});
    case DType::int64: return visit(std::int64_t{});
    default: return visit(std::uint64_t{});
  }
}

/// Calls `visit` with a zero of the unsigned type of that size.
template <class Visit>
auto visit_bits(std::int64_t bytes, const Visit& visit) {
  switch (bytes) {
    case 1: return visit(std::uint8_t{});
    case 2: return visit(std::uint16_t{});
    case 4: return visit(std::uint32_t{});
    default: return visit(std::uint64_t{});
  }
}

template <class T>
class RowReader {
 public:
  RowReader(const Block& block, std::int64_t row)
      : data_(block.row(row)), mask_(block.uniform ? 0 : -1) {}
  T operator[](std::int64_t column) const { return element<T>(data_, column & mask_); }

 private:
  const std::byte* data_;
  std::int64_t mask_;
};

template <class Function, class... Operand, std::size_t... Index>
void apply_scalar(const Block* operands, MutableBlock to, Extent extent,
                  std::index_sequence<Index...> /*indices*/) {
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    [&, out = to.row(row)](const RowReader<Operand>... readers) {
      for (std::int64_t column = 0; column < extent.columns; ++column) {
        set_element(out, column, Function{}(readers[column]...));
      }
    }(RowReader<Operand>(operands[Index], row)...);
  }
}

/// The loop over a lambda that captures nothing and takes these operands.
template <class... Operand, class Function>
Elementwise scalar_loop(Function /*function*/) {
  return [](const Block* operands, MutableBlock to, Extent extent) {
    apply_scalar<Function, Operand...>(operands, to, extent, std::index_sequence_for<Operand...>{});
  };
}

}  // namespace roost::cpu
