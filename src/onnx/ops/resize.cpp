// Resizing is separable, so it is done one axis at a time.
#include <algorithm>
#include <cmath>

#include "graph/derived_dims.h"
#include "onnx/decisions.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/ranges.h"

namespace roost::onnx {
namespace {

enum class Coordinates : std::uint8_t {
  half_pixel,
  half_pixel_symmetric,
  pytorch_half_pixel,
  align_corners,
  asymmetric,
  tf_half_pixel_for_nn,
  tf_crop_and_resize,
};

enum class Rounding : std::uint8_t { prefer_floor, prefer_ceil, floor, ceil, ceil_if_shrinking };

// The defaults are the meaning of Upsample, and of Resize in opset 10.
struct Method {
  Interpolation interpolation = Interpolation::nearest;
  Coordinates coordinates = Coordinates::asymmetric;
  Rounding rounding = Rounding::ceil_if_shrinking;
  double cubic_a = -0.75;
  bool antialias = false;
  bool exclude_outside = false;
  double extrapolation = 0;
};

// A constant, or a float scalar that follows from shapes and parameters.
class Scale {
 public:
  explicit Scale(double number) : number_(number) {}
  explicit Scale(Value value) {
    if (value.node().constant) {
      number_ = fixed_real(value);
    } else {
      value_ = value;
    }
  }

  const std::optional<double>& number() const { return number_; }
  Value as(Graph& graph, DType dtype) const {
    return value_ ? cast(*value_, dtype) : scalar(graph, dtype, Scalar::of_real(number_.value()));
  }
  Value like(Value other) const { return as(other.graph(), other.dtype()); }
  bool is_one() const {
    return value_ ? derived_dims(equal(*value_, 1)).front() != 0 : number_ == 1;
  }

 private:
  std::optional<double> number_;
  std::optional<Value> value_;
};

struct ResizedAxis {
  int axis = 0;
  Dim size;
  /// Absent means the ratio of the sizes.
  std::optional<Scale> scale;
  /// The start and the end of the region, for tf_crop_and_resize.
  std::optional<std::pair<Value, Value>> region;
};

// In an order that keeps exact ties exact, since rounding depends on them.
Value source_positions(Value x, const ResizedAxis& to, const Method& method) {
  const Dim& from = x.dim(to.axis);
  const bool weighs_doubles =
      method.interpolation != Interpolation::nearest && widen(x).dtype() == DType::float64;
  const Value cell = iota(x.graph(), to.size, weighs_doubles ? DType::float64 : DType::float32);
  const Value old_size = dim_like(cell, from);
  const Value new_size = dim_like(cell, to.size);
  const auto unscaled = [&](Value at) {
    return to.scale ? at / to.scale->like(at) : at * old_size / new_size;
  };
  const Value half_pixel = unscaled(cell + 0.5) - 0.5;
  const Value corner_to_corner = cell * (old_size - 1) / maximum(new_size - 1, 1);
  switch (method.coordinates) {
    case Coordinates::half_pixel: return half_pixel;
    case Coordinates::half_pixel_symmetric: return half_pixel + (old_size - unscaled(new_size)) / 2;
    case Coordinates::pytorch_half_pixel: return select(less(1, new_size), half_pixel, 0);
    case Coordinates::align_corners: return corner_to_corner;
    case Coordinates::asymmetric: return unscaled(cell);
    case Coordinates::tf_half_pixel_for_nn: return unscaled(cell + 0.5);
    default: break;
  }
  if (!to.region) fail("tf_crop_and_resize needs a roi");
  const Value start = cast(to.region->first, cell.dtype());
  const Value end = cast(to.region->second, cell.dtype());
  return start * (old_size - 1) +
         (end - start) * select(less(1, new_size), corner_to_corner, (old_size - 1) / 2);
}

Value ceil_if_shrinking(Value position, const Scale& scale) {
  if (scale.number()) return scale.number() < 1 ? ceil(position) : floor(position);
  return select(less(scale.like(position), 1), ceil(position), floor(position));
}

Value nearest_cell(Value position, Rounding rounding, const ResizedAxis& to) {
  switch (rounding) {
    case Rounding::ceil_if_shrinking: return ceil_if_shrinking(position, to.scale.value());
    case Rounding::prefer_floor: return ceil(position - 0.5);
    case Rounding::prefer_ceil: return floor(position + 0.5);
    case Rounding::floor: return floor(position);
    default: return ceil(position);
  }
}

// The usual upsampling repeats each cell, which a view can do.
std::optional<Dim> repeat_count(const Dim& from, const ResizedAxis& to, const Method& method) {
  const bool repeats =
      method.coordinates == Coordinates::asymmetric
          ? method.rounding == Rounding::floor || method.rounding == Rounding::ceil_if_shrinking
          : method.coordinates == Coordinates::half_pixel &&
                method.rounding <= Rounding::prefer_ceil;
  if (method.interpolation != Interpolation::nearest || !repeats || from == 0) return std::nullopt;
  const std::optional<Dim> count = exact_div(to.size, from);
  if (!count || !count->is_constant()) return std::nullopt;
  return !to.scale || to.scale->number() == static_cast<double>(count->hint()) ? count
                                                                               : std::nullopt;
}

Value interpolate(Value x, int axis, Value position, const Method& method) {
  Taps taps = taps_around(position, method.interpolation, method.cubic_a);
  Values weights;
  for (const Tap& tap : taps) {
    const Value weight = tap.weight.value();
    weights.push_back(method.exclude_outside ? select(is_within(tap.cell, x.dim(axis)), weight, 0)
                                             : weight);
  }
  Values terms;
  for (std::size_t i = 0; i < taps.size(); ++i) {
    const Value weight =
        method.exclude_outside ? weights[i] / combine(Function::add, weights) : weights[i];
    terms.push_back(weighted(widen(take(x, axis, taps[i].cell, {.checked = false})),
                             along(cast(weight, widen(x).dtype()), axis, x.rank())));
  }
  return combine(Function::add, terms);
}

// Stretches the kernel by 1 / scale, so that every cell of the input counts.
Value antialias(Value x, const ResizedAxis& to, Value position, const Method& method) {
  const int axis = to.axis;
  const int reach = method.interpolation == Interpolation::cubic ? 2 : 1;
  const Dim radius =
      to.scale ? derived_dims(ceil(reach / to.scale->as(x.graph(), DType::float64))).front()
               : ceil_div(x.dim(axis) * reach, to.size);
  const Value scale = to.scale ? to.scale->like(position)
                               : dim_like(position, to.size) / dim_like(position, x.dim(axis));
  const Value offsets = iota(x.graph(), radius * 2, position.dtype());
  const Value cells = floor(unsqueeze(position, 1)) + (offsets - dim_like(position, radius - 1));
  Value weights = interpolation_weight(abs(cells - unsqueeze(position, 1)) * scale,
                                       method.interpolation, method.cubic_a);
  if (method.exclude_outside) weights = select(is_within(cells, x.dim(axis)), weights, 0);
  weights = reshape_axes(weights / sum(weights, {1}, true), 2, 2, Dims(x.rank() - axis - 1, 1));
  const Value values = widen(take(x, axis, cast(cells, DType::int32), {.checked = false}));
  return sum(weighted(values, cast(weights, values.dtype())), {axis + 1});
}

Value resize_axis(Value x, const ResizedAxis& to, const Method& method) {
  Guards& guards = x.guards();
  const Dim from = x.dim(to.axis);
  if ((!to.scale || to.scale->is_one()) && !to.region && guards.equal(from, to.size)) return x;
  if (guards.equal(to.size, 0)) return slice(x, to.axis, 0, 0);

  const Value position = source_positions(x, to, method);
  if (method.interpolation == Interpolation::nearest) {
    const Value cell = cast(nearest_cell(position, method.rounding, to), DType::int32);
    x = take(x, to.axis, cell, {.checked = false});
  } else if (method.antialias && guards.less(to.size, from)) {
    x = antialias(x, to, position, method);
  } else {
    x = interpolate(x, to.axis, position, method);
  }
  if (!to.region) return x;
  const Value inside = less_equal(0, position) & less_equal(position, dim_like(position, from - 1));
  return select(along(inside, to.axis, x.rank()), x, method.extrapolation);
}

Value resize(Value x, const std::vector<ResizedAxis>& targets, const Method& method) {
  const DType dtype = x.dtype();
  // The axes whose cells only repeat are one view, and so one copy.
  Layout repeated = Layout::dense({});
  Dims counts(x.rank(), 1);
  for (const ResizedAxis& target : targets) {
    const bool is_changed = target.size.hint() != 0 && target.size != x.dim(target.axis);
    if (const auto count =
            is_changed ? repeat_count(x.dim(target.axis), target, method) : std::nullopt) {
      counts[target.axis] = *count;
    } else {
      x = resize_axis(x, target, method);
    }
  }
  Layout whole = Layout::dense(x.shape());
  for (int axis = 0; axis < x.rank(); ++axis) {
    repeated.shape.push_back(x.dim(axis));
    repeated.strides.push_back(whole.strides[axis]);
    if (counts[axis] == 1) continue;
    repeated.shape.push_back(counts[axis]);
    repeated.strides.emplace_back(0);
    whole.shape[axis] = x.dim(axis) * counts[axis];
  }
  x = reshape(view(x, repeated), whole.shape);
  if (!is_integer(dtype) || x.dtype() == dtype) return cast(x, dtype);
  x = round(x);
  if (size_of(dtype) <= 4) {
    const ElementType& type = element_type(dtype);
    x = clamp(x, static_cast<double>(type.lowest()), static_cast<double>(type.highest()));
  }
  return cast(x, dtype);
}

// A scale such as 2 or 0.5 keeps the size a polynomial. Any other is rounded as float32 would.
Dim scaled_size(Graph& graph, const Dim& size, const Scale& scale) {
  constexpr double kLargestSize = 0x1p48;
  const Value real = scale.as(graph, DType::float64);
  if (const std::optional<double> number = scale.number()) {
    const bool usable =
        *number > 0 && *number * static_cast<double>(size.hint() + 1) < kLargestSize;
    if (!usable) fail("{} is not a usable scale", *number);
    constexpr int kDenominator = 64;
    if (const double numerator = *number * kDenominator; numerator == std::floor(numerator)) {
      return floor_div(size * static_cast<std::int64_t>(numerator), kDenominator);
    }
  } else if (scale.is_one()) {
    return size;
  }
  const Value factor = scale.as(graph, DType::float32);
  const Value usable = less(0, real) & less(real * dim_like(real, size + 1), kLargestSize);
  Dim scaled = derived_dims(select(usable, dim_like(factor, size) * factor, -1)).front();
  if (graph.guards().less(scaled, 0)) {
    fail("{} is not a usable scale", fixed_real(constant(graph, graph.fix(real))));
  }
  return scaled;
}

std::vector<Scale> scales_of(const OpContext& op, int index, const Axes& axes) {
  const Value list = parameter(op, index);
  const Dim count = element_count(list.shape());
  if (!op.guards().equal(count, std::ssize(axes))) {
    fail("{} axes have {} scales", axes.size(), count.hint());
  }
  std::vector<Scale> scales;
  scales.reserve(axes.size());
  for (int i = 0; i < std::ssize(axes); ++i) scales.emplace_back(widen(element_of(list, i)));
  return scales;
}

std::vector<ResizedAxis> targets_by_scale(Value x, const Axes& axes,
                                          const std::vector<Scale>& scales) {
  if (scales.size() != axes.size()) fail("{} axes have {} scales", axes.size(), scales.size());
  std::vector<ResizedAxis> targets;
  targets.reserve(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) {
    targets.push_back({axes[i], scaled_size(x.graph(), x.dim(axes[i]), scales[i]), scales[i]});
  }
  return targets;
}

std::vector<ResizedAxis> targets_by_size(const OpContext& op, const Axes& axes) {
  const Value x = op.input(0);
  require_shape(op.input(3), {std::ssize(axes)}, "sizes");
  const Dims sizes = fixed_shape(op.input(3));
  std::vector<ResizedAxis> targets;
  targets.reserve(axes.size());
  for (std::size_t i = 0; i < axes.size(); ++i) targets.push_back({axes[i], sizes[i]});
  enum class Fit : std::uint8_t { stretch, inside, around };
  const auto fit = op.choice<Fit>(
      "keep_aspect_ratio_policy",
      {{"stretch", Fit::stretch}, {"not_larger", Fit::inside}, {"not_smaller", Fit::around}});
  if (fit == Fit::stretch || targets.empty()) return targets;

  const auto real = [&](const Dim& dim, DType dtype) {
    return cast(dim_value(op.graph(), dim), dtype);
  };
  const auto ratio = [&](DType dtype) {
    Values ratios;
    for (const ResizedAxis& target : targets) {
      if (x.dim(target.axis) == 0) fail("input {} has no aspect ratio", shape_text(x));
      ratios.push_back(real(target.size, dtype) / real(x.dim(target.axis), dtype));
    }
    return combine(fit == Fit::inside ? Function::min : Function::max, ratios);
  };
  const Value exact = ratio(DType::float64);
  // Not every device has float64.
  const Scale scale(ratio(widen(x).dtype()));
  for (ResizedAxis& target : targets) {
    const Value size = floor(exact * real(x.dim(target.axis), DType::float64) + 0.5);
    target = {target.axis, derived_dims(size).front(), scale};
  }
  return targets;
}

Interpolation interpolation_of(const OpContext& op) {
  return op.choice<Interpolation>("mode", {{"nearest", Interpolation::nearest},
                                           {"linear", Interpolation::linear},
                                           {"bilinear", Interpolation::linear},
                                           {"cubic", Interpolation::cubic}});
}

Method method_of(const OpContext& op) {
  return {
      .interpolation = interpolation_of(op),
      .coordinates =
          op.choice<Coordinates>("coordinate_transformation_mode",
                                 {{"half_pixel", Coordinates::half_pixel},
                                  {"half_pixel_symmetric", Coordinates::half_pixel_symmetric},
                                  {"pytorch_half_pixel", Coordinates::pytorch_half_pixel},
                                  {"align_corners", Coordinates::align_corners},
                                  {"asymmetric", Coordinates::asymmetric},
                                  {"tf_half_pixel_for_nn", Coordinates::tf_half_pixel_for_nn},
                                  {"tf_crop_and_resize", Coordinates::tf_crop_and_resize}}),
      .rounding =
          op.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::prefer_floor},
                                               {"round_prefer_ceil", Rounding::prefer_ceil},
                                               {"floor", Rounding::floor},
                                               {"ceil", Rounding::ceil}}),
      .cubic_a = op.attribute("cubic_coeff_a", -0.75F),
      .antialias = op.flag("antialias"),
      .exclude_outside = op.flag("exclude_outside"),
      .extrapolation = op.attribute("extrapolation_value", 0.0F),
  };
}

Value upsample(OpContext& op) {
  const Value x = op.input(0);
  const Axes axes = axis_range(0, x.rank());
  std::vector<Scale> scales;
  if (op.opset() >= 9) {
    scales = scales_of(op, 1, axes);
  } else {
    for (const float scale : op.attribute<std::vector<float>>("scales")) scales.emplace_back(scale);
  }
  return resize(x, targets_by_scale(x, axes, scales), {.interpolation = interpolation_of(op)});
}

Value resize_op(OpContext& op) {
  if (op.opset() == 10) return upsample(op);
  const Value x = op.input(0);
  const auto given = [&](int index) {
    return op.has_input(index) && element_count(op.input(index).shape()) != 0;
  };
  if (given(2) == given(3)) fail("it needs either scales or sizes");
  const Axes axes = axes_or_all(op, x.rank());
  std::vector<ResizedAxis> targets =
      given(2) ? targets_by_scale(x, axes, scales_of(op, 2, axes)) : targets_by_size(op, axes);
  const Method method = method_of(op);
  if (method.coordinates == Coordinates::tf_crop_and_resize) {
    const std::int64_t count = std::ssize(axes);
    const Value roi = op.input(1);
    require_shape(roi, {2 * count}, "roi");
    for (int i = 0; i < count; ++i) targets[i].region = {pick(roi, 0, i), pick(roi, 0, count + i)};
  }
  return resize(x, targets, method);
}

}  // namespace

OpFamily resize_ops() {
  return {"Resizing",
          {
              {"Resize", 10, resize_op},
              {"Upsample", 7, upsample},
          }};
}

}  // namespace roost::onnx
