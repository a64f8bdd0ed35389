#include "backends/cpu/expression/strided_copy.h"

#include <utility>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/simd/conversions.h"
#include "tensor/transpose_square.h"

namespace roost::cpu {
namespace {

template <class Bits>
void copy_one_by_one(Strided from, MutableBlock to, Extent extent) {
  // The inner loop runs down the columns if the rows are too short to pay for starting it.
  std::int64_t to_stride = kBytes<Bits>;
  if (extent.columns < 8 && extent.rows > extent.columns) {
    std::swap(extent.rows, extent.columns);
    std::swap(from.row_stride, from.column_stride);
    std::swap(to.pitch, to_stride);
  }
  for (std::int64_t row = 0; row < extent.rows; ++row) {
    const std::byte* source = from.data + row * from.row_stride;
    std::byte* out = to.row(row);
#pragma GCC unroll 4
    for (std::int64_t column = 0; column < extent.columns; ++column) {
      set_element(out + column * to_stride, 0, element<Bits>(source + column * from.column_stride));
    }
  }
}

// Of a source whose columns are contiguous.
template <class Bits>
void transpose_in_squares(const Strided& from, MutableBlock to, Extent extent) {
  constexpr std::int64_t kSide = Square<Bits>::kSide;
  const Extent whole = {extent.rows / kSide * kSide, extent.columns / kSide * kSide};
  const auto source = [&](std::int64_t row, std::int64_t column) {
    return Strided{from.data + row * from.row_stride + column * from.column_stride, from.row_stride,
                   from.column_stride};
  };
  Square<Bits>::transpose(to.data, to.pitch, from.data, from.column_stride, whole.rows,
                          whole.columns);
  copy_one_by_one<Bits>(source(0, whole.columns), to.from(0, whole.columns * kBytes<Bits>),
                        {whole.rows, extent.columns - whole.columns});
  copy_one_by_one<Bits>(source(whole.rows, 0), to.from(whole.rows),
                        {extent.rows - whole.rows, extent.columns});
}

void copy_rows(Block from, MutableBlock to, std::int64_t rows, std::int64_t row_bytes) {
  if (from.data == to.data) return;
  if (from.pitch == row_bytes && to.pitch == row_bytes) {
    std::memcpy(to.data, from.data, rows * row_bytes);
    return;
  }
  for (std::int64_t row = 0; row < rows; ++row) std::memcpy(to.row(row), from.row(row), row_bytes);
}

}  // namespace

void copy_strided(const Strided& from, MutableBlock to, Extent extent, std::int64_t element_bytes) {
  if (from.column_stride == element_bytes) {
    copy_rows({from.data, from.row_stride}, to, extent.rows, extent.columns * element_bytes);
  } else if (element_bytes == 4 && from.row_stride == 4 && extent.columns >= 3) {
    simd::transpose_words({from.data, from.column_stride}, to, extent);
  } else if (element_bytes == 2 && from.row_stride == 2) {
    transpose_in_squares<std::uint16_t>(from, to, extent);
  } else if (element_bytes == 1 && from.row_stride == 1) {
    transpose_in_squares<std::uint8_t>(from, to, extent);
  } else {
    visit_bits(element_bytes,
               [&](auto bits) { copy_one_by_one<decltype(bits)>(from, to, extent); });
  }
}

}  // namespace roost::cpu
