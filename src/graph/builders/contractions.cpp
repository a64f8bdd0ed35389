#include <utility>

#include "graph/build.h"
#include "tensor/device_state.h"

namespace roost {
namespace {

Value from_codebook(Value codes, std::span<const float> codebook, Value scales) {
  const DType wide = accumulator_for(scales.dtype());
  const Value book = constant(codes.graph(), tensor(codebook.data(), DType::float32,
                                                    {std::ssize(codebook)}, host_device()));
  const Value numbers = take(book, 0, cast(codes, DType::int32), {.checked = false});
  return cast(cast(numbers, wide) * cast(scales, wide), scales.dtype());
}

Value from_codes(Value codes, const Factor& x, DType dtype) {
  if (x.format->codebook) return from_codebook(codes, *x.format->codebook, x.scales.value());
  Value steps = cast(codes, dtype);
  if (x.zero_points) {
    steps = steps - cast(*x.zero_points, dtype);
  } else if (x.format->zero_point != 0) {
    steps = steps - x.format->zero_point;
  }
  return x.scales ? steps * *x.scales : steps;
}

// The depth is the last axis.
Value from_blocks(Factor x, DType dtype) {
  Graph& graph = x.values.graph();
  const Value stored = under_view(x.values);
  if (const auto* constant = stored.as<Constant>()) {
    x.values = view(graph.add(Constant{constant->tensor, true}, {}, stored.dtype(), stored.shape()),
                    layout_of(x.values));
  }
  const CodeFormat format = *x.format;
  const int per_element = format.codes_per_element();
  Dims shape = x.values.shape();
  shape.back() = shape.back() * per_element;
  Dims split = shape;
  split.back() = floor_div(shape.back(), format.block);
  split.insert(split.end(), {format.block / per_element, 1});
  Value codes = reshape(x.values, split);
  if (per_element > 1) {
    const Value shifts = iota(graph, per_element, DType::uint8) * format.bits;
    codes = map(Function::shift_right, codes, shifts) & ((1 << format.bits) - 1);
  }
  const auto per_block = [](Value part) { return unsqueeze(unsqueeze(part, -1), -1); };
  return reshape(from_codes(codes, with_parts(x, per_block), dtype), shape);
}

}  // namespace

Factor quantized(Value codes, std::optional<Value> zero_points, std::optional<Value> scales) {
  Factor x = codes;
  x.format = CodeFormat{.bits = 8 * static_cast<int>(size_of(codes.dtype()))};
  if (zero_points) x.zero_points = broadcast_to(*zero_points, codes.shape());
  if (scales) x.scales = broadcast_to(*scales, codes.shape());
  return x;
}

DType dtype_of(const Factor& x) {
  if (!x.format) return x.values.dtype();
  if (x.scales) return x.scales->dtype();
  return is_float(x.values.dtype()) ? DType::float32 : DType::int32;
}

Value dequantized(const Factor& x, DType dtype, int depth_axis) {
  if (!x.format) return x.values;
  if (x.scales) dtype = x.scales->dtype();
  if (x.is_blocked()) {
    const auto depth_last = [&](Value part) { return move_axis(part, depth_axis, -1); };
    return move_axis(from_blocks(with_parts(x, depth_last), dtype), -1, depth_axis);
  }
  // With one zero point the work goes under a view, where it can join the kernel that makes the
  // codes, unless the view takes only some of them.
  const Value source = under_view(x.values);
  if (source != x.values && !x.scales &&
      element_count(source.shape()).hint() <= element_count(x.values.shape()).hint() &&
      (!x.zero_points || element_count(viewed(*x.zero_points).shape()) == 1)) {
    Factor under = quantized(source);
    under.format = x.format;
    if (x.zero_points) {
      under.zero_points = broadcast_to(reshape(viewed(*x.zero_points), {}), source.shape());
    }
    return view(dequantized(under, dtype), layout_of(x.values));
  }
  return from_codes(x.values, x, dtype);
}

Value contract(Op op, const Factor& a, const Factor& b, DType dtype, Dims shape,
               std::optional<Value> padding) {
  using Role = Contraction::Operand;
  Contraction stated{accumulator_for(dtype), a.format, b.format};
  Values inputs = {a.values, b.values};
  for (const auto& [role, part] :
       {std::pair(Role::a_zero_points, a.zero_points), std::pair(Role::a_scales, a.scales),
        std::pair(Role::b_zero_points, b.zero_points), std::pair(Role::b_scales, b.scales),
        std::pair(Role::padding, padding)}) {
    if (!part) continue;
    stated.operands.push_back(role);
    inputs.push_back(*part);
  }
  if (const auto* conv = std::get_if<Conv>(&op)) {
    op = Conv{std::move(stated), conv->window, conv->groups, conv->filler};
  } else {
    op = MatMul{std::move(stated)};
  }
  return a.values.graph().add(std::move(op), std::move(inputs), dtype, std::move(shape));
}

bool is_plain_contraction(Value node) {
  const Contraction* op = contraction_of(node.node().op);
  return op != nullptr && !op->is_quantized() && node.input(0).dtype() == node.dtype();
}

bool is_weight_only_matmul(Value node) {
  if (node.as<MatMul>() == nullptr || node.rank() != 2) return false;
  const ContractionOperands in(node.node());
  const Factor& b = in.b;
  return !in.a.format && b.is_blocked() && b.values.dtype() == DType::uint8 && b.scales &&
         b.scales->dtype() == node.dtype() &&
         (b.zero_points ? b.zero_points->dtype() == node.dtype()
                        : b.format->codebook || b.format->zero_point == 1 << (b.format->bits - 1));
}

}  // namespace roost
