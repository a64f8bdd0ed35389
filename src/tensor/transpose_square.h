// Transposes a small square in 16-byte vector registers, which every 64-bit CPU has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

namespace roost {

template <class Element>
class Square {
 public:
  static constexpr std::int64_t kSide = 16 / sizeof(Element);

  /// Fills so many rows and columns, which are multiples of kSide, square by square. The steps are
  /// the bytes from one row to the next. Nothing needs alignment.
  static void transpose(std::byte* to, std::int64_t to_step, const std::byte* from,
                        std::int64_t from_step, std::int64_t rows, std::int64_t columns) {
    constexpr std::int64_t kSize = sizeof(Element);
    for (std::int64_t row = 0; row < rows; row += kSide) {
      for (std::int64_t column = 0; column < columns; column += kSide) {
        transpose(to + row * to_step + column * kSize, to_step,
                  from + row * kSize + column * from_step, from_step,
                  std::make_index_sequence<kSide>());
      }
    }
  }

 private:
  using Row [[gnu::vector_size(16)]] = Element;
  struct Rows {
    Row row[kSide];
  };

  static Row load(const std::byte* from) {
    Row row;
    std::memcpy(&row, from, sizeof row);
    return row;
  }

  /// Takes elements from each row in turn, out of their first or their second halves.
  template <std::size_t Half, std::size_t... I>
  static Row interleave(Row a, Row b, std::index_sequence<I...> /*lanes*/) {
    return Row{(I % 2 == 0 ? a : b)[(Half * kSide + I) / 2]...};
  }

  /// A perfect shuffle of the elements, done log2(side) times, swaps rows with columns.
  template <std::size_t... I>
  static void transpose(std::byte* to, std::int64_t to_step, const std::byte* from,
                        std::int64_t from_step, std::index_sequence<I...> lanes) {
    Rows rows = {{load(from + std::int64_t{I} * from_step)...}};
#pragma GCC unroll 4
    for (std::int64_t done = 1; done < kSide; done *= 2) {
      rows = {{interleave<I % 2>(rows.row[I / 2], rows.row[(kSide + I) / 2], lanes)...}};
    }
    (std::memcpy(to + std::int64_t{I} * to_step, &rows.row[I], sizeof(Row)), ...);
  }
};

}  // namespace roost
