#include <algorithm>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// Whether `spread` repeats one value for each row, over the row's `axis_count` axes.
bool spreads_over_rows(Value spread, int axis_count) {
  if (spread.as<View>() == nullptr || axis_count > spread.rank()) return false;
  const Layout layout = layout_of(spread);
  const int first = spread.rank() - axis_count;
  const Layout rows = layout.axes(0, first);
  return rows.is_dense() && element_count(rows.shape) == element_count(spread.input(0).shape()) &&
         layout.axes(first, spread.rank()).strides == Dims(axis_count);
}

const Reduce* as_mean(Value value) {
  const auto* reduce = value.as<Reduce>();
  return reduce != nullptr && reduce->reduction == Reduction::mean ? reduce : nullptr;
}

// The `root` in a statistic that is 1 / root.
std::optional<Value> reciprocal_of(Value value) {
  if (!is_map(value, Function::div)) return std::nullopt;
  const std::optional<Scalar> one = known_scalar(value.input(0));
  return one && one->real == 1 ? std::optional(without_reshape(value.input(1))) : std::nullopt;
}

// The order of axes that puts last those along which `spread` repeats, such as an image's channels.
Axes rows_last(Value spread, int axis_count) {
  Axes order = axis_range(0, spread.rank());
  if (spreads_over_rows(spread, axis_count)) return order;
  const Layout layout = layout_of(spread);
  std::stable_partition(order.begin(), order.end(), [&](int axis) {
    return layout.strides[axis] != 0 || layout.shape[axis] == 1;
  });
  return order;
}

// The x in x - mean(x).
std::optional<Value> before_centering(Value centered, const Axes& order, int axis_count) {
  if (!is_map(centered, Function::sub) ||
      !spreads_over_rows(permute(centered.input(1), order), axis_count)) {
    return std::nullopt;
  }
  const Value mean = permute(centered.input(1), order).input(0);
  const bool matches = as_mean(mean) != nullptr && as_mean(mean)->axis_count == axis_count &&
                       mean.input(0) == permute(centered.input(0), order);
  return matches ? std::optional(centered.input(0)) : std::nullopt;
}

// x scaled by `spread`, which repeats `root` or its reciprocal.
std::optional<Value> match(Value x, Value spread, Value root, const Uses& uses) {
  if (!is_map(root, Function::sqrt) || !uses.is_sole(spread)) return std::nullopt;
  const std::optional<WithNumber> sum =
      match_with_number(without_reshape(root.input(0)), Function::add);
  if (!sum || !(sum->number >= 0)) return std::nullopt;
  const Value variance = without_reshape(sum->other);
  const Reduce* mean = as_mean(variance);
  if (mean == nullptr) return std::nullopt;
  const Axes order = rows_last(spread, mean->axis_count);
  const Value rows = permute(spread, order);
  if (!spreads_over_rows(rows, mean->axis_count) || rows.input(0) != spread.input(0) ||
      variance.input(0) != permute(x * x, order)) {
    return std::nullopt;
  }
  const std::optional<Value> raw = before_centering(x, order, mean->axis_count);
  return permute(norm(permute(raw.value_or(x), order), -mean->axis_count,
                      {.epsilon = sum->number, .centered = raw.has_value()}),
                 inverse_of(order));
}

}  // namespace

std::optional<Value> recognize_norm(Value node, const Uses& uses) {
  if (is_map(node, Function::div) && node.input(1).as<View>() != nullptr) {
    return match(node.input(0), node.input(1), node.input(1).input(0), uses);
  }
  if (!is_map(node, Function::mul)) return std::nullopt;
  for (const int side : {0, 1}) {
    const Value spread = node.input(side);
    if (spread.as<View>() == nullptr) continue;
    if (const std::optional<Value> root = reciprocal_of(spread.input(0))) {
      return match(node.input(1 - side), spread, *root, uses);
    }
  }
  return std::nullopt;
}

}  // namespace roost
