// The small matrices that kernels pass to each other. Addresses need no alignment.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "tensor/threads/thread_pool.h"

namespace roost::cpu {

struct Extent {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
};

/// Rows to read, each contiguous.
struct Block {
  const std::byte* data = nullptr;
  /// Bytes from one row to the next. With 0, all rows are the same.
  std::int64_t pitch = 0;
  /// Each row is one element, which stands for all its columns.
  bool uniform = false;

  const std::byte* row(std::int64_t index) const { return data + index * pitch; }
  /// The part that starts `rows` down and `bytes` across.
  Block from(std::int64_t rows, std::int64_t bytes = 0) const {
    return {row(rows) + (uniform ? 0 : bytes), pitch, uniform};
  }
};

/// Rows to write, each contiguous.
struct MutableBlock {
  std::byte* data = nullptr;
  std::int64_t pitch = 0;

  std::byte* row(std::int64_t index) const { return data + index * pitch; }
  MutableBlock from(std::int64_t rows, std::int64_t bytes = 0) const {
    return {row(rows) + bytes, pitch};
  }
  operator Block() const { return {data, pitch}; }  // NOLINT(google-explicit-constructor)
};

/// Computes each element of `to` from the same element of each operand. `to` may be an operand.
using Elementwise = void (*)(const Block* operands, MutableBlock to, Extent extent);

template <class T>
constexpr std::int64_t kBytes = sizeof(T);

template <class T>
T element(const std::byte* row, std::int64_t index = 0) {
  T value;
  std::memcpy(&value, row + index * kBytes<T>, sizeof(T));
  return value;
}

template <class T>
void set_element(std::byte* row, std::int64_t index, T value) {
  std::memcpy(row + index * kBytes<T>, &value, sizeof(T));
}

constexpr std::int64_t divide_up(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return divide_up(a, b) * b; }

/// The least multiple of `unit` that cuts `total` into no more pieces than `limit` does.
constexpr std::int64_t even_piece(std::int64_t total, std::int64_t limit, std::int64_t unit = 1) {
  return total <= 0 ? unit : round_up(divide_up(total, divide_up(total, limit)), unit);
}

}  // namespace roost::cpu
