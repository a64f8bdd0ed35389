#include "backends/gpu/codegen/kernel_writer.h"

#include "backends/gpu/platform.h"

namespace roost::gpu {

std::unique_ptr<KernelWriter> CodegenContext::writer() const { return platform.writer(*this); }

void KernelWriter::result(const Step& step, int anchors) {
  const int each = step.takes_pairs ? 2 : 1;
  const Access to = step.destination();
  const int columns = std::max(to.layout.rank() - step.placed_columns, 0);
  expression(step.result, {"Result",
                           rows_and_columns(step.result.shape),
                           std::max(anchors / each, 1),
                           to,
                           {{0, columns}, {columns, to.layout.rank()}},
                           step.extremes,
                           each});
}

void KernelWriter::window(const Window& window, const Layout& input) {
  include("window_axis");
  define("kRank", window.size());
  std::string statements = "WindowAxis axis = {1, 1, 1, 0, 1, 1, 0};";
  for (int i = 0; i < std::ssize(window); ++i) {
    const WindowAxis& axis = window[i];
    statements += fmt::format("\n  if (i == {}) {{ WindowAxis own = {{", i);
    for (const Dim& dim : Dims{axis.size, axis.stride, axis.dilation, axis.pad, input.shape[i + 1],
                               axis.output, input.strides[i + 1]}) {
      statements += text(dim) + ", ";
    }
    statements += "}; return own; }";
  }
  function("WindowAxis", "window_axis", "int i", statements + "\n  return axis;");
}

std::string KernelWriter::walk(const Layout& layout, std::string_view index) {
  const Layout flat = layout.coalesced();
  std::string sum = "Index(0)";
  if (element_count(flat.shape).hint() == 0) return sum;
  // Dividing axis by axis lets the compiler share the quotients between operands.
  std::string rest = fmt::format("UIndex({})", index);
  for (int axis = flat.rank(); axis-- > 0;) {
    const Dims outer(flat.strides.begin(), flat.strides.begin() + axis + 1);
    if (outer == Dims(axis + 1)) break;
    const std::string size = axis == 0 ? "" : fmt::format("UIndex({})", text(flat.shape[axis]));
    if (flat.strides[axis] != 0) {
      sum += fmt::format(" + Index({}{}{}) * {}", rest, axis == 0 ? "" : " % ", size,
                         text(flat.strides[axis]));
    }
    rest += " / " + size;
  }
  return sum;
}

}  // namespace roost::gpu
