#include "backends/cuda/codegen/product.h"

#include <algorithm>
#include <map>

#include "backends/cuda/codegen/expression_writer.h"
#include "backends/cuda/codegen/generators.h"

namespace roost::cuda {
namespace {

void check_tensor_cores(Product& product) {
  const DType dtype = product.step.dtype;
  const Access* right = product.right.as_load();
  if (!uses_tensor_cores(dtype, product.context.target, product.context.tf32) || right == nullptr ||
      product.depth.hint() == 0 ||
      !has_aligned_lines(joined(product.left_batch, product.left), dtype) ||
      !product.left.offset.always_multiple_of(full_lanes(dtype))) {
    return;
  }
  product.packing = packing_for(*right, product.right_batch_rank, product.context);
  const Layout& layout = right->layout;
  product.suits_tensor_cores =
      (product.packing || as_one_axis(layout.axes(product.right_batch_rank + 1, layout.rank()))) &&
      has_aligned_lines(product.right_lines(), dtype);
}

}  // namespace

std::optional<WeightPacking> packing_for(const Access& right, int batch_rank,
                                         const Context& context) {
  const Slot& slot = context.slots[right.slot];
  const Layout& layout = right.layout;
  if (slot.kind != Slot::Kind::constant || !is_fixed(layout)) return std::nullopt;
  if (context.read_plain[right.slot] && layout.rank() == 2 &&
      has_aligned_lines(layout, slot.dtype)) {
    return std::nullopt;
  }
  const std::span<const Dim> shape = layout.shape;
  return WeightPacking{layout, product(shape.first(batch_rank)).hint(), shape[batch_rank].hint(),
                       product(shape.subspan(batch_rank + 1)).hint()};
}

Product::Product(const Step& step, const Context& context)
    : ProductForm(step), step(step), context(context) {
  check_tensor_cores(*this);
}

Pointer Product::right_pointer() const { return {right.as_load()->slot, packing}; }

Layout Product::right_lines() const {
  if (packing) return Layout::dense({packing->batches, packing->padded_columns(), packing->depth});
  const Layout& layout = right.as_load()->layout;
  return joined(layout.axes(0, right_batch_rank + 1),
                as_one_axis(layout.axes(right_batch_rank + 1, layout.rank())).value());
}

double Product::result_bytes() const {
  std::size_t bytes = size_of(step.result.dtype());
  for (const Instruction& instruction : step.result.code) {
    const Dims& strides = instruction.access.layout.strides;
    if (instruction.opcode == Opcode::load &&
        std::count(strides.begin(), strides.end(), 0) + 1 < std::ssize(strides)) {
      bytes += size_of(instruction.dtype);
    }
  }
  return static_cast<double>(bytes);
}

void Product::write(KernelWriter& writer, int run) const {
  writer.line("using Element = {};", stored_type(step.dtype));
  writer.flag("kGrouped", grouped);
  writer.window(window, left);
  writer.size("batches", batches);
  writer.varying_size("rows", rows);
  writer.size("columns", columns);
  writer.size("channels", channels);
  writer.size("depth", depth);
  writer.size("channel_step", left.strides.back());
  writer.line("INLINE const Element* left(const Args& a) {{ return {}; }}",
              writer.address({step.inputs[0].as_load()->slot}, step.dtype));
  const std::string start = writer.text(left.offset);
  const std::string batch = writer.walk(left_batch, "batch");
  writer.line(
      "INLINE Index left_offset(const Args& a, Index batch, Index image) {{\n"
      "  return {} + {} + image * {};\n}}",
      start, batch, writer.text(left.strides.front()));
  write_result(writer, step, lanes_dividing(columns, run));
}

std::vector<Kernel> product_kernels(const Step& step, const Context& context, std::size_t most) {
  constexpr int kMostOfAFamily = 2;
  const Product product(step, context);
  ProductCandidates candidates;
  if (product.suits_tensor_cores) {
    add_wgmma_candidates(product, candidates);
    add_mma_candidates(product, candidates);
  } else {
    add_fma_candidates(product, candidates);
  }
  std::stable_sort(candidates.begin(), candidates.end(),
                   [](const auto& a, const auto& b) { return a.microseconds < b.microseconds; });
  std::vector<Kernel> kernels;
  std::map<int, int> taken;
  for (const ProductCandidate& candidate : candidates) {
    if (kernels.size() == most) break;
    if (++taken[candidate.family] <= kMostOfAFamily) kernels.push_back(candidate.generate());
  }
  return kernels;
}

}  // namespace roost::cuda
