#include "backends/cuda/families/gemm.h"

namespace roost::cuda {
namespace {

constexpr int kThreads = 256;

struct FmaTile {
  int size;
  int depth;
  int patch;

  int slices() const { return kThreads / (size / patch * (size / patch)); }
};

void write_right_expression(CudaWriter& writer, const Gemm& gemm) {
  const int rank = static_cast<int>(gemm.right.shape.size());
  const AxisGroup depth_axes{gemm.right_batch_rank + 1, rank};
  writer.flag("kRightAlongDepth", is_contiguous_along(gemm.right, depth_axes));
  writer.expression(gemm.right, {"Right", {{0, depth_axes.begin}, depth_axes}});
  writer.line(
      "INLINE Index right_line(const Args& a, Index batch, Index column) {{\n"
      "  return batch * columns(a) + column;\n}}");
}

Kernel fma_kernel(const Gemm& gemm, const FmaTile& tile) {
  CudaWriter writer(gemm.context);
  gemm.write(writer, 4);
  writer.define("kTileRows", tile.size);
  writer.define("kTileColumns", tile.size);
  writer.define("kTileDepth", tile.depth);
  writer.define("kPatch", tile.patch);
  writer.define("kSlices", tile.slices());
  writer.define("kRun", gemm.run_depth(gemm.step.dtype));
  writer.flag("kLeftAlongDepth", gemm.left.strides.back() == 1);
  gemm.codes ? write_codes(writer, gemm.step) : write_right_expression(writer, gemm);
  writer.include("gemm_fma");
  return writer.finish("gemm_fma", fmt::format("fma {0}x{0}{1}", tile.size, gemm.code_note()),
                       {.blocks = gemm.tile_count(tile.size, tile.size),
                        .threads = kThreads,
                        .blocks_per_core = size_of(gemm.step.dtype) == 8 ? 1 : 2});
}

}  // namespace

void add_fma_candidates(const Gemm& gemm, GemmCandidates& candidates) {
  constexpr FmaTile kTiles[] = {{128, 8, 8}, {64, 16, 4}, {32, 64, 4}, {16, 128, 4}};
  const Target& target = gemm.context.target;
  for (const FmaTile& tile : kTiles) {
    if (size_of(gemm.step.dtype) == 8 && tile.patch > 4) continue;
    const std::int64_t rounds = tiles_in(gemm.tile_count(tile.size, tile.size), target.cores);
    // A step's multiplies share the issue slots with its loads, and alone it waits for memory.
    const double work = tile.size * tile.depth * (tile.size * (tile.patch == 8 ? 1.2 : 1.7) + 24) /
                        target.rates.fma;
    const double step =
        std::max(static_cast<double>(rounds) * work, target.rates.latency * 7 / 9 + work / 2);
    const double cycles = static_cast<double>(tiles_in(gemm.depth, tile.depth) + 1) * step;
    candidates.push_back(
        {cycles, tile.size, [tile](const Gemm& same) { return fma_kernel(same, tile); }});
  }
}

}  // namespace roost::cuda
