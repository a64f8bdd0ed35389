#include <algorithm>

#include "backends/cuda/families/gemm.h"

namespace roost::cuda {
namespace {

struct MmaTile {
  int rows;
  int columns;
  int warps_down;
  int warps_across;
  int chunks = 8;
  int stages = 3;
  /// Split-K: so many blocks each sum a part of k for one tile.
  int split = 1;
  /// Of a line of B in one step, with its scales, if that comes as codes.
  int code_bytes = 0;

  int threads() const { return warps_down * warps_across * 32; }
  int stage_bytes() const {
    return rows * chunks * 16 + columns * (code_bytes > 0 ? code_bytes : chunks * 16);
  }
  int shared_bytes() const { return stage_bytes() * stages; }
};

Dim block_count(const Gemm& gemm, const MmaTile& tile) {
  return gemm.tile_count(tile.rows, tile.columns) * tile.split;
}

Kernel mma_kernel(const Gemm& gemm, const MmaTile& tile) {
  CudaWriter writer(gemm.context);
  gemm.write(writer, 8);
  writer.define("kTileRows", tile.rows);
  writer.define("kTileColumns", tile.columns);
  writer.define("kWarpsAcross", tile.warps_across);
  writer.define("kChunks", tile.chunks);
  writer.define("kStages", tile.stages);
  writer.flag("kInterleaved", true);
  writer.flag("kRightIsWeight", gemm.packing || gemm.codes);
  gemm.write_right(writer, true);
  writer.define("kSplit", tile.split);
  if (tile.split > 1) writer.workspace(std::int64_t{tile.rows} * tile.columns * 4 * tile.split);
  writer.include("gemm_mma");
  return writer.finish(
      "gemm_mma",
      fmt::format("mma {}x{}{}{}, {} stages", tile.rows, tile.columns, gemm.note(),
                  tile.split > 1 ? fmt::format(" split-K {}", tile.split) : "", tile.stages),
      {.blocks = block_count(gemm, tile),
       .threads = tile.threads(),
       .shared_bytes = tile.shared_bytes()});
}

std::int64_t step_count(const Gemm& gemm, const MmaTile& tile) {
  return tiles_in(gemm.depth, std::int64_t{tile.chunks} * full_lanes(gemm.element) * tile.split);
}

// Short sums get short steps and few stages, so that more blocks are resident.
MmaTile fitted(MmaTile tile, const Gemm& gemm) {
  const Target& target = gemm.context.target;
  const auto chunks = tiles_in(gemm.depth, full_lanes(gemm.element));
  tile.chunks = chunks <= 2 ? 2 : chunks <= 4 || (chunks <= 20 && (chunks - 1) % 8 < 4) ? 4 : 8;
  // Copies that pass through registers run one step ahead, and so many of them fit there.
  constexpr int kMostHeld = 8;
  const bool in_registers = target.async_copy == AsyncCopy::none;
  if (gemm.codes) {
    tile.chunks = 8;
    tile.code_bytes = gemm.step_pieces() * 16 +
                      gemm.step_scalings() * 2 * static_cast<int>(size_of(gemm.element));
  } else if (in_registers &&
             (tile.rows + tile.columns) * tile.chunks > kMostHeld * tile.threads()) {
    tile.chunks = std::min(tile.chunks, 4);
  }
  const std::int64_t steps = step_count(gemm, tile);
  const int usual = gemm.codes && tile.rows <= 64 ? 5 : 3;
  const int most = in_registers ? 2 : block_count(gemm, tile).hint() <= target.cores ? 6 : usual;
  const bool one_step = steps == 1 && gemm.depth.is_constant() && tile.split == 1;
  tile.stages = one_step ? 1 : static_cast<int>(std::min<std::int64_t>(steps + 1, most));
  // Two blocks on a core hide each other's waits, which more stages in one do not.
  const int budget = std::max(target.shared_bytes / 2, std::min(target.shared_bytes, 99 << 10));
  while (tile.shared_bytes() > budget) --tile.stages;
  return tile;
}

double cycles(const Gemm& gemm, const MmaTile& tile) {
  const Target& target = gemm.context.target;
  const Rates& rates = target.rates;
  const auto rounds = static_cast<double>(tiles_in(block_count(gemm, tile), target.cores));
  const auto steps = static_cast<double>(step_count(gemm, tile));
  const double area = tile.rows * tile.columns;
  const double fetched = tile.stage_bytes();
  const double shared = tile.rows * tile.warps_across * tile.chunks * 16 +
                        (fetched - tile.rows * tile.chunks * 16) * tile.warps_down;
  const double sums = area * tile.chunks * 8 * gemm.passes() / rates.mma;
  // Each warp dequantizes its own columns.
  const double dequantizing = gemm.codes ? 60 + tile.columns * tile.warps_down * 1.5 : 0;
  const double step = std::max({sums + dequantizing / 4, dequantizing + sums / 4,
                                fetched / rates.fetch, (shared + fetched) / rates.shared});
  const double stored = area * (tile.split > 1 ? 4 : gemm.result_bytes());
  const double throughput = rounds * (steps * step + stored / rates.store + 150);
  const double latency =
      steps * std::max(step + 170, rates.latency / std::max(tile.stages - 1, 1)) +
      area / tile.threads() * 12;
  // A fence, a counter, and the reads of all the parts by the last block.
  const double exchange =
      tile.split > 1 ? 2 * rates.latency + area * 4 * tile.split / rates.fetch : 0;
  return 1500 + std::max(throughput, latency) + exchange;
}

}  // namespace

void add_mma_candidates(const Gemm& gemm, GemmCandidates& candidates) {
  constexpr MmaTile kTiles[] = {{128, 128, 2, 4}, {128, 96, 4, 1}, {128, 64, 4, 1}, {128, 32, 4, 1},
                                {64, 128, 2, 2},  {64, 96, 4, 1},  {64, 64, 2, 2},  {64, 32, 4, 1},
                                {32, 64, 2, 2},   {32, 32, 2, 1},  {16, 64, 1, 2}};
  // Warps that lie side by side dequantize nothing twice.
  constexpr MmaTile kCodeTiles[] = {{128, 256, 2, 4}, {128, 128, 2, 2}, {64, 256, 1, 4},
                                    {64, 128, 1, 4},  {32, 256, 1, 4},  {32, 128, 1, 4},
                                    {32, 64, 1, 2},   {16, 128, 1, 4}};
  const Target& target = gemm.context.target;
  // Beside wgmma, which splits k over a cluster, these seldom win. Codes are another matter.
  const bool is_second = target.warpgroup_mma && !gemm.codes;
  const auto add = [&](const MmaTile& shape) {
    const MmaTile tile = fitted(shape, gemm);
    const bool fits = tile.stages > 1 || step_count(gemm, tile) == 1;
    const int sums_per_thread = tile.rows * tile.columns / tile.threads();
    if (!fits || (gemm.emulation != Emulation::none && sums_per_thread > 96)) return;
    const int kind = is_second ? 0 : tile.split > 1 ? -tile.split : -tile.rows;
    candidates.push_back(
        {cycles(gemm, tile), kind, [tile](const Gemm& same) { return mma_kernel(same, tile); }});
  };
  const std::span<const MmaTile> shapes =
      gemm.codes ? std::span<const MmaTile>(kCodeTiles) : kTiles;
  for (const MmaTile& shape : shapes) add(shape);
  if (is_second) return;
  // Warps of 64 x 64 read shared memory the least.
  if (!gemm.codes) add({128, 128, 2, 2});
  for (MmaTile shape : shapes) {
    for (const int split : {2, 4, 8, 16}) {
      shape.split = split;
      // It takes many blocks to hide the dequantizing of one behind the waits of another.
      const int most = (gemm.codes ? 6 : split < 16 ? 2 : 0) * target.cores;
      if (block_count(gemm, shape).hint() <= most && step_count(gemm, shape) >= 3) add(shape);
    }
  }
}

}  // namespace roost::cuda
