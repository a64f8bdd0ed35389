#include "capi/maps.h"

#include <algorithm>
#include <numeric>

#include "capi/status.h"

namespace roost::capi {
namespace {

using Bytes = std::vector<std::byte>;

/// The bytes are as Tensor::bytes gives them.
Tensor host_tensor(const Bytes& bytes, DType dtype, const Shape& shape) {
  if (dtype != DType::string) return tensor(bytes.data(), dtype, shape, device("cpu"));
  const auto* views = reinterpret_cast<const std::string_view*>(bytes.data());
  return string_tensor({views, views + bytes.size() / size_of(dtype)}, shape);
}

/// Each row's elements in that order.
Tensor permuted(const Tensor& rows, const std::vector<std::size_t>& order) {
  const std::span<const std::byte> from = rows.bytes();
  const std::size_t width = size_of(rows.dtype());
  Bytes to(from.size());
  for (std::size_t i = 0; i < from.size() / width; ++i) {
    const std::size_t column = i % order.size();
    std::copy_n(&from[(i - column + order[column]) * width], width, &to[i * width]);
  }
  return host_tensor(to, rows.dtype(), rows.shape());
}

template <class Key>
std::vector<std::size_t> order_of(const std::vector<Key>& keys) {
  std::vector<std::size_t> order(keys.size());
  std::iota(order.begin(), order.end(), 0);
  const auto key_at = [&](std::size_t i) -> const Key& { return keys[i]; };
  std::ranges::sort(order, {}, key_at);
  if (const auto twice = std::ranges::adjacent_find(order, {}, key_at); twice != order.end()) {
    refuse_argument("the map has the key {} twice", keys[*twice]);
  }
  return order;
}

bool are_equal(const Tensor& left, const Tensor& right) {
  if (left.dtype() != right.dtype()) return false;
  if (left.dtype() == DType::string) return left.strings() == right.strings();
  return std::ranges::equal(left.bytes(), right.bytes());
}

}  // namespace

Maps sorted(const Maps& maps) {
  const Tensor& keys = maps.keys;
  if (keys.dtype() != DType::int64 && keys.dtype() != DType::string) {
    refuse_argument("a map's keys are int64 or strings, not {}", name_of(keys.dtype()));
  }
  const auto order = keys.dtype() == DType::string ? order_of(keys.strings())
                                                   : order_of(keys.to_vector<std::int64_t>());
  return {permuted(keys, order), permuted(maps.values, order)};
}

Maps stacked(const std::vector<Maps>& maps) {
  const Maps& first = maps.at(0);
  Bytes rows;
  for (const Maps& map : maps) {
    if (!are_equal(map.keys, first.keys) || map.values.dtype() != first.values.dtype()) {
      refuse(ErrorCode::not_implemented, "a sequence's maps must have the same keys and types");
    }
    const std::span<const std::byte> row = map.values.bytes();
    rows.insert(rows.end(), row.begin(), row.end());
  }
  return {first.keys,
          host_tensor(rows, first.values.dtype(), {std::ssize(maps), first.keys.size()})};
}

}  // namespace roost::capi
