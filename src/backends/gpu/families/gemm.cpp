#include "backends/gpu/families/gemm.h"

#include <algorithm>
#include <utility>

#include "backends/gpu/families/operands.h"
#include "backends/gpu/families/weight_codes.h"

namespace roost::gpu {
namespace {

// Zeros fill the last axis up to a whole number of 16-byte pieces.
Value padded_lines(Value x) {
  const int piece = full_lanes(x.dtype());
  if (x.dim(-1).always_multiple_of(piece)) return x;
  Dims after(x.rank());
  after.back() = ceil_div(x.dim(-1), piece) * piece - x.dim(-1);
  return pad(x, Dims(x.rank()), after, scalar_like(x, 0));
}

// Constants are packed as they are uploaded.
Value right_operand(Value lines) {
  lines = padded_lines(lines);
  return lines.node().constant ? lines : aligned_lines(lines);
}

// One row times a matrix that changes is bound by reading that matrix once, as it lies.
Value as_reduction(Value node) {
  const DType dtype = node.as<MatMul>()->accumulator;
  const Value terms = cast(node.input(0), dtype) * cast(move_axis(node.input(1), -1, -2), dtype);
  return reshape(cast(reduce(terms, Reduction::sum, {-1}), node.dtype()), node.shape());
}

// With few rows, B is best dequantized as it is read. A constant is dequantized once instead, and
// one row is a reduction.
bool dequantizes_as_it_reads(Value node) {
  constexpr int kFewRows = 16;
  if (node.as<MatMul>() == nullptr) return false;
  const ContractionOperands in(node.node());
  return !in.a.format && in.b.scales && !in.b.is_blocked() &&
         (in.b.zero_points || in.b.format->zero_point == 0) && !in.b.values.node().constant &&
         !node.guards().equal(node.dim(-2), 1) && node.guards().less_equal(node.dim(-2), kFewRows);
}

// [N, H, W, C] -> [N, rows.output, columns, C * rows.size]: for each row of windows, the pixels of
// each column that they cover. Zeros pad the image, and fill whole 16-byte pieces.
Value stacked_rows(Value x, const WindowAxis& rows, const Dim& columns, const Dim& column_pad) {
  Graph& graph = x.graph();
  const DType dtype = x.dtype();
  const Dim used = x.dim(3) * rows.size;
  const int piece = full_lanes(x.dtype());
  const Dims shape = {x.dim(0), rows.output, columns, ceil_div(used, piece) * piece};
  const auto number = [&](const Dim& dim) { return cast(dim_value(graph, dim), DType::int32); };
  const Value depth = iota(graph, shape[3], DType::int32);
  const Value row = coordinate(graph, {rows.output, 1, 1}, 0, DType::int32) * number(rows.stride) +
                    map(Function::rem, depth, number(rows.size)) * number(rows.dilation) -
                    number(rows.pad);
  const Value column = coordinate(graph, {columns, 1}, 0, DType::int32) - number(column_pad);
  const Value inside = less(depth, number(used)) & less_equal(0, row) &
                       less(row, number(x.dim(1))) & less_equal(0, column) &
                       less(column, number(x.dim(2)));
  // A gather reads what is stored, so a cast comes after it.
  if (const Value source = under_view(x); is_map(source, Function::cast)) {
    x = view(source.input(0), layout_of(x));
  }
  Dims spread = shape;
  spread.insert(spread.end(), x.shape().begin() + 1, x.shape().end());
  const Value images = broadcast_to(unsqueeze(unsqueeze(unsqueeze(x, 1), 1), 1), spread);
  const Values indices = {row, column, depth / number(rows.size)};
  return copy(select(inside, cast(gather(images, indices, {.checked = false}), dtype), 0));
}

// An image's few channels would waste the tensor cores. With the rows of a window stacked in the
// channels, each window is one long line that overlaps the next. It holds no pixel from outside the
// window, whose infinity a zero weight would not stop.
Value fold_window_into_channels(Value node, const Window& window) {
  const WindowAxis& across = window[1];
  const Value x = stacked_rows(node.input(0), window[0],
                               (across.output - 1) * across.stride + across.size, across.pad);
  const Value weight =
      stacked_rows(node.input(1), {.size = window[0].size, .output = 1}, across.size, 0);
  const Dim line = x.dim(3) * across.size;
  Layout overlapping = Layout::dense(x.shape());
  overlapping.shape[2] = across.output;
  overlapping.strides[2] = x.dim(3) * across.stride;
  overlapping.shape[3] = line;
  const Conv conv{{}, {{.output = window[0].output}, {.output = across.output}}};
  const Value lines = view(x, std::move(overlapping));
  return contract(conv, lines, reshape(weight, {weight.dim(0), 1, 1, line}), node.dtype(),
                  node.shape());
}

Value prepare_matmul(Value node, bool tensor_cores) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (!b.node().constant && is_plain_contraction(node) && node.guards().equal(a.dim(-2), 1))
    return as_reduction(node);
  if (!tensor_cores) return node;
  return with_inputs(node, {aligned_lines(padded_lines(a)),
                            move_axis(right_operand(move_axis(b, -1, -2)), -1, -2)});
}

Value prepare_conv(Value node, const Conv& conv, bool tensor_cores) {
  constexpr std::int64_t kFewChannels = 4;
  const Value x = node.input(0);
  const Value weight = node.input(1);
  const bool whole_pieces = weight.dim(-1).always_multiple_of(full_lanes(x.dtype()));
  if (!tensor_cores || (conv.groups > 1 && !whole_pieces)) {
    return with_inputs(node, {x, weight.node().constant ? copy(weight) : weight});
  }
  const Window& window = conv.window;
  if (window.size() == 1) {
    // As an image of one line, for all that is done for images.
    Conv image = conv;
    image.window.insert(image.window.begin(), {.output = 1});
    Dims shape = node.shape();
    shape.insert(shape.begin() + 1, 1);
    const Value lines = contract(image, unsqueeze(x, 1), unsqueeze(weight, 1), node.dtype(), shape);
    return squeeze(prepare_conv(lines, image, true), 1);
  }
  if (conv.groups == 1 && x.dim(-1).is_constant() && x.dim(-1).hint() <= kFewChannels &&
      window.size() == 2 && window[1].dilation == 1 && window[1].stride <= window[1].size) {
    return fold_window_into_channels(node, window);
  }
  const Value filters = padded_lines(weight);
  return with_inputs(
      node, {aligned_lines(padded_lines(x)),
             filters.node().constant || layout_of(filters).is_dense() ? filters : copy(filters)});
}

}  // namespace

std::optional<Absorbs> match_gemm(Value node, const Target& /*target*/) {
  if (is_plain_contraction(node) || has_lines_of_codes(node)) return Absorbs{.result = true};
  if (!dequantizes_as_it_reads(node)) return std::nullopt;
  return Absorbs{.inputs = Absorbs::kAllInputs & ~Absorbs::input(0), .result = true};
}

Value prepare_gemm(Value node, const Target& target) {
  if (has_lines_of_codes(node) && target.uses_tensor_cores(node.dtype())) {
    Values inputs = node.node().inputs;
    inputs[0] = aligned_lines(inputs[0]);
    return with_inputs(node, std::move(inputs));
  }
  if (!has_work(node) || contraction_of(node.node().op)->is_quantized()) return node;
  // Any instruction that multiplies bytes takes them in runs along the depth.
  const DType operand = node.input(0).dtype();
  const bool tensor_cores = target.uses_tensor_cores(operand) || operand != node.dtype();
  const auto* conv = node.as<Conv>();
  return conv != nullptr ? prepare_conv(node, *conv, tensor_cores)
                         : prepare_matmul(node, tensor_cores);
}

}  // namespace roost::gpu
