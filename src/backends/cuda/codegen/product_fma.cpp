#include "backends/cuda/codegen/expression_writer.h"
#include "backends/cuda/codegen/product.h"

namespace roost::cuda {
namespace {

constexpr int kThreads = 256;

struct FmaTile {
  int size;
  int depth;
  int patch;

  int slices() const { return kThreads / (size / patch * (size / patch)); }
};

Kernel fma_kernel(const Product& product, const FmaTile& tile) {
  const int rank = static_cast<int>(product.right.shape.size());
  const AxisGroup depth_axes{product.right_batch_rank + 1, rank};
  KernelWriter writer(product.context);
  product.write(writer, 4);
  writer.constant("kTileRows", tile.size);
  writer.constant("kTileColumns", tile.size);
  writer.constant("kTileDepth", tile.depth);
  writer.constant("kPatch", tile.patch);
  writer.constant("kSlices", tile.slices());
  writer.flag("kLeftAlongDepth", product.left.strides.back() == 1);
  writer.flag("kRightAlongDepth", is_contiguous_along(product.right, depth_axes));
  write_expression(writer, product.right, {"Right", {{0, depth_axes.begin}, depth_axes}});
  writer.line(
      "INLINE Index right_line(const Args& a, Index batch, Index column) {{\n"
      "  return batch * columns(a) + column;\n}}");
  writer.include("product_fma.cuh");
  return std::move(writer).finish(
      "product_fma", fmt::format("fma {0}x{0}", tile.size),
      {.blocks = product.batches * ceil_div(product.rows, tile.size) *
                 ceil_div(product.columns, tile.size),
       .threads = kThreads,
       .blocks_per_multiprocessor = size_of(product.step.dtype) == 8 ? 1 : 2},
      "multiply(a);");
}

}  // namespace

void add_fma_candidates(const Product& product, ProductCandidates& candidates) {
  constexpr FmaTile kTiles[] = {{128, 8, 8}, {64, 16, 4}, {32, 64, 4}, {16, 128, 4}};
  const std::int64_t multiprocessors = product.context.target.multiprocessors;
  for (const FmaTile& tile : kTiles) {
    if (size_of(product.step.dtype) == 8 && tile.patch > 4) continue;
    const std::int64_t blocks = product.batches.hint() * tiles_in(product.rows, tile.size) *
                                tiles_in(product.columns, tile.size);
    const std::int64_t rounds = tiles_in(blocks, multiprocessors);
    // A step's multiplies share the issue slots with its loads, and alone it waits for memory.
    const double work =
        tile.size * tile.depth * (tile.size * (tile.patch == 8 ? 1.2 : 1.7) + 24) / 128;
    const double step = std::max(static_cast<double>(rounds) * work, 700.0 + work / 2);
    const double cycles = static_cast<double>(tiles_in(product.depth, tile.depth) + 1) * step;
    candidates.push_back(
        {cycles / 1700, tile.size, [&product, tile] { return fma_kernel(product, tile); }});
  }
}

}  // namespace roost::cuda
