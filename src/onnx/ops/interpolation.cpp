#include "onnx/ops/interpolation.h"

#include "onnx/ops/common.h"
#include "onnx/ops/ranges.h"

namespace roost::onnx {
namespace {

// Enough for cubic taps on five axes.
constexpr std::size_t kMaxCorners = 1024;

Value wrapped(Value cell, const Dim& period) {
  const Value length = dim_like(cell, period);
  return rem(rem(cell, length) + length, length);
}

std::optional<Value> both(Function function, std::optional<Value> a, std::optional<Value> b) {
  if (a && b) return map(function, *a, *b);
  return a ? a : b;
}

}  // namespace

Value border_cell(Value cell, const Dim& size, Border border) {
  const auto mirrored = [&](const Dim& period, const Dim& sum_of_twins) {
    const Value position = wrapped(cell, period);
    return minimum(position, dim_like(cell, sum_of_twins) - position);
  };
  switch (border) {
    case Border::reflect: return mirrored(size * 2 - 2, size * 2 - 2);
    case Border::symmetric: return mirrored(size * 2, size * 2 - 1);
    case Border::wrap: return wrapped(cell, size);
    default: return cell;  // The gather clamps it.
  }
}

Value interpolation_weight(Value distance, Interpolation kind, double cubic_a) {
  if (kind != Interpolation::cubic) return maximum(1 - distance, 0);
  const Value near = (distance * (cubic_a + 2) - (cubic_a + 3)) * distance * distance + 1;
  const Value far = (distance - 1) * (distance - 2) * (distance - 2) * cubic_a;
  return select(less_equal(distance, 1), near, select(less(distance, 2), far, 0));
}

Value weighted(Value value, Value weight) { return select(equal(weight, 0), 0, value * weight); }

Taps taps_around(Value position, Interpolation kind, double cubic_a) {
  if (kind == Interpolation::nearest) return {{cast(round(position), DType::int32)}};
  const Value fraction = position - floor(position);
  const Value below = cast(floor(position), DType::int32);
  if (kind == Interpolation::linear) return {{below, 1 - fraction}, {below + 1, fraction}};
  Taps taps;
  for (const int offset : {-1, 0, 1, 2}) {
    taps.push_back({below + offset, interpolation_weight(abs(fraction - offset), kind, cubic_a)});
  }
  return taps;
}

Taps with_border(Taps taps, const Dim& size, Border border) {
  for (Tap& tap : taps) {
    if (border == Border::constant) tap.inside = is_within(tap.cell, size);
    tap.cell = border_cell(tap.cell, size, border);
  }
  return taps;
}

Value for_each_sample(Value x, int outer_rank, const Dims& samples) {
  const Dims shape = joined(joined(dims_between(x, 0, outer_rank), samples),
                            dims_between(x, outer_rank, x.rank()));
  return broadcast_to(reshape_axes(x, outer_rank, outer_rank, Dims(samples.size(), 1)), shape);
}

Values weighted_corners(Value source, const std::vector<Taps>& axes) {
  struct Corner {
    Values cells;
    std::optional<Value> weight;
    std::optional<Value> inside;
  };
  std::vector<Corner> corners(1);
  for (const Taps& taps : axes) {
    if (corners.size() * taps.size() > kMaxCorners) fail("too many axes are interpolated");
    std::vector<Corner> longer;
    for (const Corner& corner : corners) {
      for (const Tap& tap : taps) {
        longer.push_back({corner.cells, both(Function::mul, corner.weight, tap.weight),
                          both(Function::bit_and, corner.inside, tap.inside)});
        longer.back().cells.push_back(tap.cell);
      }
    }
    corners = std::move(longer);
  }
  Values values;
  for (const Corner& corner : corners) {
    Value value = gather(source, corner.cells, {.checked = false});
    if (corner.weight) value = weighted(cast(value, corner.weight->dtype()), *corner.weight);
    values.push_back(corner.inside ? select(*corner.inside, value, 0) : value);
  }
  return values;
}

}  // namespace roost::onnx
