#include "backends/gpu/families/gemm.h"

#include <utility>

#include "backends/gpu/families/few_channels.h"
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

Value prepare_matmul(Value node, bool tensor_cores) {
  const Value a = node.input(0);
  const Value b = node.input(1);
  if (!b.node().constant && is_plain_contraction(node) && node.guards().equal(a.dim(-2), 1))
    return as_reduction(node);
  if (!tensor_cores) return node;
  return with_inputs(node, {aligned_lines(padded_lines(a)),
                            move_axis(right_operand(move_axis(b, -1, -2)), -1, -2)});
}

Value prepare_conv(Value node, const Conv& conv, bool tensor_cores, const Target& target) {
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
    return squeeze(prepare_conv(lines, image, true, target), 1);
  }
  if (const std::optional<Value> folded = with_rows_in_channels(node, scalar_like(x, 0), target))
    return *folded;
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
  return conv != nullptr ? prepare_conv(node, *conv, tensor_cores, target)
                         : prepare_matmul(node, tensor_cores);
}

}  // namespace roost::gpu
