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
