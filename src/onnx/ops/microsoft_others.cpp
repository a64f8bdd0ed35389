// The ops of com.microsoft that converters write where ONNX has no op, or had none at the time.
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/indexing.h"
#include "onnx/ops/interpolation.h"
#include "onnx/ops/matrices.h"
#include "onnx/ops/ranges.h"
#include "onnx/ops/selection.h"

namespace roost::onnx {
namespace {

OpSchema as_in_onnx(std::string_view name, std::string_view note = {}) {
  return {name, 1, [name](OpContext& op) { return find_op("", name)->lower(op); }, note};
}

Results conv_transpose(OpContext& op) { return find_op("", "ConvTranspose")->lower(op); }

// tf.image.crop_and_resize, channels first. Values broadcast to [region, channel, row, column].
Value crop_and_resize(OpContext& op) {
  Graph& graph = op.graph();
  const Value x = op.input(0, 4);
  const Value regions = widened(op.input(1, 2));
  require_shape(regions, {op.input(2, 1).dim(0), 4}, "rois");
  require_shape(op.input(3), {2}, "crop_size");
  const Dims sizes = fixed_shape(op.input(3));
  const bool is_nearest = op.choice<bool>("mode", {{"bilinear", false}, {"nearest", true}});
  std::vector<Taps> axes = {{{along(checked_below(op.input(2), x.dim(0)), 0, 4)}}};
  Values inside;
  for (const int axis : {0, 1}) {
    const Value start = along(pick(regions, 1, axis), 0, 4);
    const Value end = along(pick(regions, 1, axis + 2), 0, 4);
    const Value last = dim_like(start, x.dim(2 + axis) - 1);
    const Value steps = dim_like(start, sizes[axis] - 1);
    const Value step = along(iota(graph, sizes[axis], start.dtype()), 2 + axis, 4);
    const Value stepped = start * last + step * ((end - start) * last / steps);
    const Value at = select(equal(steps, 0), (start + end) * 0.5 * last,
                            select(equal(step, steps), end * last, stepped));
    inside.push_back(less_equal(0, at) & less_equal(at, last));
    axes.push_back(is_nearest ? Taps{{cast(at + 0.5, DType::int64)}}
                              : taps_around(at, Interpolation::linear));
  }
  const Dims shape = {regions.dim(0), x.dim(1), sizes[0], sizes[1]};
  const Value images = reshape_axes(move_axis(widened(x), 1, 0), 1, 1, {1, 1});
  const Value source = broadcast_to(images, joined(shape, {x.dim(0), x.dim(2), x.dim(3)}));
  const Value y = combine(Function::add, weighted_corners(source, axes));
  return cast(select(inside[0] & inside[1], y, op.attribute("extrapolation_value", 0.0F)),
              x.dtype());
}

Value distances(OpContext& op) {
  const Value a = op.input(0, 2);
  const Value b = op.input(1, 2);
  require_shape(b, {b.dim(0), a.dim(1)}, "B");
  const Value squares = squared_distances(a, b);
  return op.choice<bool>("metric", {{"sqeuclidean", false}, {"euclidean", true}}) ? sqrt(squares)
                                                                                  : squares;
}

Value expand_dims(OpContext& op) {
  const Value x = op.input(0);
  return unsqueeze(x, checked_axis(fixed_integer(op.input(1)), x.rank() + 1));
}

// Gauss-Jordan elimination with partial pivoting, of the matrix beside the identity.
Value inverse(OpContext& op) {
  Graph& graph = op.graph();
  require_float(op.input(0), "X");
  Value x = widen(op.input(0));
  const Dims batch = dims_between(x, 0, x.rank() - 2);
  require_shape(x, joined(batch, {x.dim(-1), x.dim(-1)}), "a square input");
  const std::int64_t size = unrolled_count(op.guards(), x.dim(-1));
  const int row_axis = x.rank() - 2;
  const Value row = unsqueeze(iota(graph, size), 1);
  x = concat({x, broadcast_to(cast(equal(row, iota(graph, size)), x.dtype()), x.shape())}, -1);
  for (int step = 0; step < size; ++step) {
    const Value candidates = select(less(row, step), -1, abs(slice(x, -1, step, 1)));
    const Value best = reduce(candidates, Reduction::argmax, {row_axis}, true);
    const Value pivot_row =
        take_along_axis(x, row_axis, broadcast_to(best, joined(batch, {1, size * 2})));
    const Value unit_row = pivot_row / slice(pivot_row, -1, step, 1);
    const Value swapped = select(equal(row, best), slice(x, row_axis, step, 1), x);
    x = select(equal(row, step), unit_row, swapped - slice(swapped, -1, step, 1) * unit_row);
  }
  return cast(slice(x, -1, size, size), op.input(0).dtype());
}

Value matmul_integer16(OpContext& op) {
  const bool is_unsigned =
      op.input(0).dtype() == DType::uint16 && op.input(1).dtype() == DType::uint16;
  const DType dtype = is_unsigned ? DType::uint32 : DType::int32;
  return matmul(cast(op.input(0), dtype), cast(op.input(1), dtype));
}

// The token after each earlier copy of the last n - 1 tokens gets a score of -inf.
Value block_repeats(OpContext& op) {
  Graph& graph = op.graph();
  const Value ids = op.input(0, 2);
  const Value scores = op.input(1, 2);
  require_shape(scores, {ids.dim(0), scores.dim(1)}, "scores");
  const std::int64_t prefix = unrolled_count(op.guards(), op.count("ngram_size")) - 1;
  const Dim starts = ids.dim(1) - prefix;
  if (!op.guards().less(0, starts)) return scores;
  Value penalty = filled(graph, {ids.dim(0), starts}, scores.dtype(), -kInfinity);
  for (std::int64_t i = 0; i < prefix; ++i) {
    penalty =
        select(equal(slice(ids, 1, i, starts), slice(ids, 1, starts + i, 1)), penalty, kInfinity);
  }
  const Values places = {coordinate(graph, penalty.shape(), 0), slice(ids, 1, prefix, starts)};
  return scatter(scores, places, penalty, {.reduction = Reduction::min});
}

// torch.Tensor.unfold: the windows along an axis, whose elements become a last axis.
Value unfold(OpContext& op) {
  const Value x = op.input(0);
  const int axis = checked_axis(op.attribute("dim", -1), x.rank());
  const std::int64_t size = op.count("size");
  const std::int64_t step = op.has_attribute("step") ? op.count("step") : 1;
  if (op.guards().less(x.dim(axis), size)) {
    fail("axis {} of {} is shorter than a window of {}", axis, shape_text(x), size);
  }
  Layout layout = Layout::dense(x.shape());
  layout.shape.emplace_back(size);
  layout.strides.push_back(layout.strides[axis]);
  layout.shape[axis] = floor_div(x.dim(axis) - size, step) + 1;
  layout.strides[axis] = layout.strides[axis] * step;
  return view(x, std::move(layout));
}

}  // namespace

OpFamily microsoft_other_ops() {
  return {"Others",
          {
              {"CDist", 1, distances},
              as_in_onnx("CausalConvWithState",
                         "One spatial axis, channels first, and no state_window."),
              {"ConvTransposeWithDynamicPads", 1, conv_transpose},
              {"CropAndResize", 1, crop_and_resize},
              {"ExpandDims", 1, expand_dims},
              as_in_onnx("GatherND"),
              as_in_onnx("GridSample"),
              {"Inverse", 1, inverse, kUnrolledNote},
              as_in_onnx("LinearAttention", "No state_window."),
              {"MatMulInteger16", 1, matmul_integer16},
              {"MurmurHash3", 1, nullptr, "On the host."},
              {"NGramRepeatBlock", 1, block_repeats},
              as_in_onnx("Pad"),
              as_in_onnx("Range"),
              {"Tokenizer", 1, nullptr, "On the host."},
              as_in_onnx("Trilu"),
              {"UnfoldTensor", 1, unfold},
              microsoft_unique_op(),
          },
          kMicrosoftDomain};
}

}  // namespace roost::onnx
