#include "graph/quantized/chosen_codes.h"

#include <array>

namespace roost {
namespace {

constexpr Gather kClamped = {.checked = false};

/// What lies under a view, with only these of its axes.
Value with_axes(Value x, std::span<const int> axes) {
  const Layout whole = layout_of(x);
  Layout kept{.offset = whole.offset};
  for (const int axis : axes) {
    kept.shape.push_back(whole.shape[axis]);
    kept.strides.push_back(whole.strides[axis]);
  }
  return view(under_view(x), std::move(kept));
}

/// Whether each matrix of the batch is one that is gathered whole, and perhaps transposed.
bool chooses_matrices(Value part) {
  const Value source = under_view(part);
  const auto* op = source.as<Gather>();
  if (op == nullptr || op->checked || source.node().inputs.size() != 2 || source.rank() != 3 ||
      (part != source && part != move_axis(source, 1, 2))) {
    return false;
  }
  const Dims index = layout_of(source.input(1)).normalized().strides;
  return layout_of(source.input(0)).normalized().strides[0] == 0 && index[1] == 0 && index[2] == 0;
}

Value choices_of(Value part) { return with_axes(under_view(part).input(1), std::array{0}); }

Value stack_of(Value part) {
  const Value source = under_view(part);
  return with_axes(source.input(0), part == source ? std::array{3, 2, 1} : std::array{3, 1, 2});
}

Value steps_of(Value bytes, const Operand& shift, const CodeFormat& format,
               std::optional<Value> zero_points, DType dtype) {
  const Value wide = cast(bytes, DType::int32);
  const int mask = (1 << format.bits) - 1;
  const Value codes =
      cast(format.bits == 8 ? wide : map(Function::shift_right, wide, shift) & mask, dtype);
  return zero_points ? codes - cast(*zero_points, dtype) : codes - format.zero_point;
}

// For batches of one row. Every gather has the full shape of the sum, so that it fuses into it.
Value dot_products(Value x, const ChosenCodes& weights) {
  const Factor& stack = weights.stack;
  const CodeFormat format = stack.format.value();
  const Value scales = stack.scales.value();
  const int per_byte = format.codes_per_element();
  const Dim& blocks = scales.dim(2);
  const Dim bytes = format.block / per_byte;
  const Value packed = reshape(stack.values, {scales.dim(0), scales.dim(1), blocks, bytes});
  const auto chosen = [&](Value part) {
    const Value spread = broadcast_to(part.rank() == 3 ? unsqueeze(part, 3) : part, packed.shape());
    return take(spread, 0, weights.choices, kClamped);
  };
  std::optional<Value> zero_points;
  if (stack.zero_points) zero_points = chosen(*stack.zero_points);
  const Value fields =
      map(Function::copy, move_axis(reshape(x, {x.dim(0), 1, blocks, bytes, per_byte}), 4, 0));
  const auto terms_of = [&](int field) {
    return steps_of(chosen(packed), field * format.bits, format, zero_points, x.dtype()) *
           reshape(slice(fields, 0, field, 1), {x.dim(0), 1, blocks, bytes});
  };
  Value terms = terms_of(0);
  for (int field = 1; field < per_byte; ++field) terms = terms + terms_of(field);
  return unsqueeze(reduce(terms * cast(chosen(scales), x.dtype()), Reduction::sum, {2, 3}), 1);
}

// [batch, columns, depth], with no reshape that would keep it out of a GEMM's prologue.
Value matrices(const ChosenCodes& weights, const Dim& depth, DType dtype) {
  const Factor& stack = weights.stack;
  const CodeFormat format = stack.format.value();
  const Dim& batch = weights.choices.dim(0);
  const Value position = iota(weights.choices.graph(), depth, DType::int32);
  const auto chosen = [&](Value part, std::int64_t codes_per_cell) {
    const Layout source = Layout::dense(part.shape());
    const Layout layout = {{batch, part.dim(1), depth, part.dim(0), part.dim(2)},
                           {0, source.strides[1], 0, source.strides[0], 1}};
    return gather(view(part, layout),
                  {reshape(weights.choices, {batch, 1, 1}), position / codes_per_cell}, kClamped);
  };
  std::optional<Value> zero_points;
  if (stack.zero_points) zero_points = chosen(*stack.zero_points, format.block);
  const Value bytes = chosen(stack.values, format.codes_per_element());
  return steps_of(bytes, (position * format.bits) & 7, format, zero_points, dtype) *
         cast(chosen(stack.scales.value(), format.block), dtype);
}

}  // namespace

Value multiply_by_chosen(Value x, const ChosenCodes& weights) {
  const Factor chosen = with_parts(weights.stack, [&](Value part) {
    return move_axis(take(part, 0, weights.choices, kClamped), 1, 2);
  });
  return contract(MatMul{}, x, chosen, x.dtype(), {x.dim(0), x.dim(1), chosen.values.dim(2)});
}

std::optional<ChosenCodes> chosen_codes_of(Value node) {
  if (node.as<MatMul>() == nullptr || node.rank() != 3) return std::nullopt;
  const ContractionOperands in(node.node());
  if (in.a.format || !in.b.scales || in.b.values.dtype() != DType::uint8) return std::nullopt;
  for (const Value part : std::span(node.node().inputs).subspan(1)) {
    if (!chooses_matrices(part) || choices_of(part) != choices_of(in.b.values)) return std::nullopt;
  }
  return ChosenCodes{with_parts(in.b, stack_of), choices_of(in.b.values)};
}

Value decompose_chosen(Value x, const ChosenCodes& weights) {
  if (x.dim(1) == 1) return dot_products(widened(x), weights);
  return matmul(x, move_axis(matrices(weights, x.dim(2), x.dtype()), 1, 2));
}

}  // namespace roost
