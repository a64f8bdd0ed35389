#include "backends/gpu/families/gemm.h"

namespace roost::gpu {
namespace {

template <class Change>
Expression with_layouts(Expression expression, const Change& change) {
  expression.shape = change(Layout::dense(expression.shape)).shape;
  for (Instruction& instruction : expression.code) {
    const Opcode opcode = instruction.opcode;
    if (opcode == Opcode::load || opcode == Opcode::index || opcode == Opcode::gather) {
      instruction.access.layout = change(instruction.access.layout);
    }
  }
  return expression;
}

void cast_to(DType dtype, Expression& x) {
  const int last = static_cast<int>(x.code.size()) - 1;
  if (x.dtype() != dtype)
    x.code.push_back({.dtype = dtype, .function = Function::cast, .operands = {last}});
}

// x = function(x, y), in the dtype of x.
void combine(Function function, Expression& x, Expression y) {
  const DType dtype = x.dtype();
  const int start = static_cast<int>(x.code.size());
  cast_to(dtype, y);
  for (Instruction& instruction : y.code) {
    for (int& operand : instruction.operands) operand += start;
    x.code.push_back(std::move(instruction));
  }
  const int last = static_cast<int>(x.code.size()) - 1;
  x.code.push_back({.dtype = dtype, .function = function, .operands = {start - 1, last}});
}

// The loader of B: its numbers, from however they are stored. Blocks of codes are left to a kernel.
Expression load_right(const Step& step) {
  BasicFactor<Expression> b = ContractionOperands(step).b;
  if (!b.scales || b.is_blocked()) return b.values;
  cast_to(b.scales->dtype(), b.values);
  if (b.zero_points) combine(Function::sub, b.values, *b.zero_points);
  combine(Function::mul, b.values, *b.scales);
  cast_to(step.dtype, b.values);
  return b.values;
}

void read_matmul(const Step& step, GemmForm& gemm) {
  const Layout& a = step.inputs[0].as_load()->layout;
  const int batch_rank = a.rank() - 2;
  gemm.left_batch = a.axes(0, batch_rank);
  gemm.left = a.axes(batch_rank, a.rank());
  gemm.right_batch_rank = batch_rank;
  gemm.right = with_layouts(load_right(step), [&](Layout layout) {
    std::swap(layout.shape[batch_rank], layout.shape[batch_rank + 1]);
    std::swap(layout.strides[batch_rank], layout.strides[batch_rank + 1]);
    return layout;
  });
}

void read_conv(const Step& step, const Conv& conv, GemmForm& gemm) {
  gemm.grouped = true;
  gemm.window = conv.window;
  Layout& x = gemm.left = step.inputs[0].as_load()->layout;
  x.shape.back() = step.inputs[1].shape.back();
  gemm.left_batch = Layout{{conv.groups}, {x.strides.back() * x.shape.back()}, 0}.normalized();
  gemm.right_batch_rank = 1;
  gemm.right = with_layouts(step.inputs[1], [&](Layout layout) {
    const Dim filters = floor_div(layout.shape[0], conv.groups);
    layout.shape[0] = filters;
    return joined(Layout{{conv.groups}, {layout.strides[0] * filters}, layout.offset}, layout)
        .normalized();
  });

  bool pointwise = true;
  for (std::size_t i = 0; i < conv.window.size(); ++i) {
    const WindowAxis& axis = conv.window[i];
    pointwise = pointwise && axis.size == 1 && axis.stride == 1 && axis.pad == 0 &&
                axis.output == x.shape[i + 1];
  }
  const std::optional<Layout> cells = as_one_axis(x.axes(0, x.rank() - 1));
  if (pointwise && cells) {
    x = joined(*cells, x.axes(x.rank() - 1, x.rank()));
    gemm.window.clear();
  }
}

}  // namespace

Layout joined(Layout outer, const Layout& inner) {
  outer.shape.insert(outer.shape.end(), inner.shape.begin(), inner.shape.end());
  outer.strides.insert(outer.strides.end(), inner.strides.begin(), inner.strides.end());
  return outer;
}

std::optional<Layout> as_one_axis(const Layout& layout) {
  const Layout flat = layout.coalesced();
  if (flat.rank() > 1) return std::nullopt;
  return flat.rank() == 1 ? flat : Layout{{1}, {0}, flat.offset};
}

bool GemmForm::has_aligned_left(DType dtype) const {
  return has_aligned_lines(joined(left_batch, left), dtype) &&
         left.offset.always_multiple_of(full_lanes(dtype));
}

std::optional<Layout> GemmForm::right_lines() const {
  if (right.as_load() == nullptr) return std::nullopt;
  const Layout& layout = right.as_load()->layout;
  const std::optional<Layout> along = as_one_axis(layout.axes(right_batch_rank + 1, layout.rank()));
  if (!along) return std::nullopt;
  return joined(layout.axes(0, right_batch_rank + 1), *along);
}

GemmForm::GemmForm(const Step& step) {
  if (const auto* conv = std::get_if<Conv>(&step.op)) {
    read_conv(step, *conv, *this);
  } else {
    read_matmul(step, *this);
  }
  batches = element_count(left_batch.shape);
  rows = left.shape.front();
  for (const WindowAxis& axis : window) rows = rows * axis.output;
  columns = right.shape[right_batch_rank];
  channels = left.shape.back();
  depth = element_count(std::span(right.shape).subspan(right_batch_rank + 1));
  if (const auto b = ContractionOperands(step).b; b.is_blocked()) {
    codes = b.format;
    depth = channels;
  }
}

void GemmForm::write_form(KernelWriter& writer) const {
  writer.flag("kGrouped", grouped);
  writer.window(window, left);
  writer.varying_size("rows", rows);
  writer.size("columns", columns);
  writer.size("channels", channels);
  writer.size("depth", depth);
  writer.size("channel_step", left.strides.back());
  writer.function("Index", "left_offset", "Index batch, Index image",
                  fmt::format("return {} + {} + image * {};", writer.text(left.offset),
                              writer.walk(left_batch, "batch"), writer.text(left.strides.front())));
}

std::string GemmForm::code_note() const {
  return codes ? fmt::format(" of {}-bit codes", codes->bits) : "";
}

}  // namespace roost::gpu
