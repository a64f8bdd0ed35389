#include <algorithm>

#include "backends/cuda/codegen/wgmma.h"
#include "backends/cuda/families/gemm.h"
#include "graph/quantized/operands.h"

namespace roost::cuda {
namespace {

// In the terms of kernels/gemm_mixed.cuh.
struct MixedTile {
  int rows;
  int groups;
  int blocks;
  int split = 1;
  /// How many a thread holds for each of its columns in a line.
  int scalings = 2;
  int resident = 1;
  int left_stages = 2;
  int code_stages = 2;

  int columns() const { return groups * blocks * 64; }
  int registers() const { return blocks * (rows / 2 + 24 + 6 * scalings) + 24; }
  // Consumers with many sums borrow registers from a whole warpgroup of producers.
  bool borrows() const { return groups > 1 && registers() > 168; }
  int threads() const { return groups * 128 + (borrows() ? 128 : 64); }
  int ring_bytes() const { return (left_stages * rows + code_stages * columns()) * 128; }
  int shared_bytes() const {
    return std::max(ring_bytes(), rows * (columns() + 4) * 4) + (left_stages + code_stages) * 16;
  }
};

int line_depth(const Gemm& gemm) { return 1024 / gemm.codes.value().bits; }

// The scales and zero points of a line, if one aligned load has each and a thread can spare the
// registers; else 0.
int aligned_scalings(const Gemm& gemm, const MixedTile& tile) {
  const auto block = static_cast<int>(gemm.codes.value().block);
  const int line = line_depth(gemm);
  if (line % block != 0 || !gemm.depth.always_multiple_of(line)) return 0;
  const int scales = line / block;
  const int held = scales * (ContractionOperands(gemm.step).b.zero_points ? 2 : 1);
  return scales >= 2 && scales <= 8 && (held <= 8 || tile.rows * tile.blocks <= 64) ? held : 0;
}

Dim block_count(const Gemm& gemm, const MixedTile& tile) {
  return gemm.tile_count(tile.rows, tile.columns()) * tile.split;
}

std::int64_t line_count(const Gemm& gemm, const MixedTile& tile) {
  return tiles_in(gemm.depth, std::int64_t{line_depth(gemm)} * tile.split);
}

Kernel mixed_kernel(const Gemm& gemm, const TmaSources& sources, const MixedTile& tile) {
  CudaWriter writer(gemm.context);
  gemm.write(writer, 8);
  writer.add_map({writer.pointer_index({gemm.step.inputs[0].as_load()->slot}), gemm.element,
                  sources.left, tile.rows});
  writer.add_map(
      {writer.pointer_index(gemm.right_pointer()), DType::uint8, sources.right, tile.columns()});
  writer.define("kTileRows", tile.rows);
  writer.define("kGroups", tile.groups);
  writer.define("kBlocks", tile.blocks);
  writer.define("kLeftStages", tile.left_stages);
  writer.define("kCodeStages", tile.code_stages);
  writer.define("kSplit", tile.split);
  writer.flag("kWeightsAreConstant", has_constant_weights(gemm.step, gemm.context));
  writer.flag("kScalesAreAligned", aligned_scalings(gemm, tile) > 0);
  writer.flag("kBorrowsRegisters", tile.borrows());
  write_wgmma(writer, {"wgmma", gemm.element, tile.rows, true});
  gemm.write_right(writer, false);
  writer.include("gemm_mixed");
  return writer.finish("gemm_mixed",
                       fmt::format("wgmma {}x{}{} by {} warpgroups{}, {} + {} stages, {} resident",
                                   tile.rows, tile.columns(), gemm.note(), tile.groups,
                                   tile.split > 1 ? fmt::format(" split-K {}", tile.split) : "",
                                   tile.left_stages, tile.code_stages, tile.resident),
                       {.blocks = block_count(gemm, tile),
                        .threads = tile.threads(),
                        .blocks_per_core = tile.resident,
                        .cluster = tile.split,
                        .shared_bytes = tile.shared_bytes()});
}

// Chooses the resident blocks and the stages; false if the tile does not fit.
bool fit(MixedTile& tile, const Gemm& gemm) {
  const Target& target = gemm.context.target;
  constexpr int kMostRegisters = 232;
  tile.scalings = std::max({line_depth(gemm) / scale_run(gemm.codes.value()),
                            aligned_scalings(gemm, tile), 8}) /
                  4;
  if (tile.registers() > kMostRegisters) return false;
  const int steps_in_line = line_depth(gemm) / 64;
  const int by_registers = 16384 / 32 / tile.registers() * 4 / (tile.threads() / 32);
  const std::int64_t rounds = tiles_in(block_count(gemm, tile), target.cores);
  // A small grid leaves room for the next kernel's blocks, which then load their weights early.
  tile.resident = static_cast<int>(
      std::clamp<std::int64_t>(std::min<std::int64_t>(by_registers, rounds + 1), 1, 4));
  const auto fits = [&](const MixedTile& one) {
    return one.shared_bytes() <= (target.shared_bytes + 1024) / one.resident - 1024;
  };
  tile.left_stages = 4;
  while (tile.resident > 1 && !fits(tile)) --tile.resident;
  if (!fits(tile)) return false;
  // Codes come from memory and A from the cache, so the codes look further ahead.
  const std::int64_t lines = line_count(gemm, tile);
  for (bool grew = true; grew;) {
    const auto grow = [&](int MixedTile::*stages, std::int64_t most) {
      MixedTile more = tile;
      if (++(more.*stages) > most || !fits(more)) return false;
      tile = more;
      return true;
    };
    grew = grow(&MixedTile::code_stages, std::min<std::int64_t>(lines, 8));
    grew |= grow(&MixedTile::left_stages, std::min<std::int64_t>(lines * steps_in_line, 16));
  }
  return true;
}

// Fitted to an H200's times for the layers of an 8B model, at 32 to 2,048 rows.
double cycles(const Gemm& gemm, const MixedTile& tile) {
  const Target& target = gemm.context.target;
  // Clusters of more than two cannot use every core.
  const int usable = tile.split > 2 ? target.cores * 21 / 22 : target.cores;
  const std::int64_t rounds = tiles_in(block_count(gemm, tile), usable);
  const auto together = static_cast<double>(std::min<std::int64_t>(rounds, tile.resident));
  const auto waves = static_cast<double>(tiles_in(rounds, tile.resident));
  // Dequantizing hardly overlaps the products, and a warpgroup alone waits for both.
  const double weight = (tile.rows / 2900.0 + 0.027) * (1 + 0.76 / (tile.groups * together));
  const double weights =
      static_cast<double>(line_count(gemm, tile)) * line_depth(gemm) * tile.columns();
  const double exchange =
      tile.split > 1 ? 250.0 * tile.split + tile.rows * tile.columns() / 13.5 : 0;
  return (0.82 * static_cast<double>(rounds) + 0.18 * waves * together) * weights * weight +
         waves * (6000 + exchange);
}

}  // namespace

void add_mixed_candidates(const Gemm& gemm, const TmaSources& sources, GemmCandidates& candidates) {
  constexpr std::pair<int, int> kGroupsAndBlocks[] = {{1, 1}, {2, 1}, {2, 2}};
  const std::int64_t cores = gemm.context.target.cores;
  for (const int rows : {16, 32, 64, 128, 256}) {
    if (rows > 16 && rows >= 2 * gemm.rows.hint()) break;
    for (const auto& [groups, blocks] : kGroupsAndBlocks) {
      for (const int split : {1, 2, 3, 4, 6, 8}) {
        MixedTile tile = {rows, groups, blocks, split};
        const bool has_use = split == 1 || (block_count(gemm, tile).hint() <= 4 * cores &&
                                            tiles_in(gemm.depth, line_depth(gemm)) >= split);
        if (rows * blocks > 256 || !has_use || !fit(tile, gemm)) continue;
        candidates.push_back(
            {cycles(gemm, tile), tile.columns() + rows * 1000,
             [sources, tile](const Gemm& same) { return mixed_kernel(same, sources, tile); }});
      }
    }
  }
}

}  // namespace roost::cuda
