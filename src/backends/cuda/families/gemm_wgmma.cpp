#include <algorithm>
#include <bit>

#include "backends/cuda/codegen/wgmma.h"
#include "backends/cuda/families/gemm.h"
#include "graph/quantized/operands.h"

namespace roost::cuda {
namespace {

// kernels/gemm_wgmma.cuh says what the ways of sharing mean.
struct WgmmaTile {
  int rows;
  int columns;
  int groups = 1;
  bool alternate = false;
  bool pair = false;
  int split = 1;
  int resident = 1;
  int stages = 2;
  /// One block sums k in this many parts, and so rounds as that split does.
  int parts = 1;
  /// It lets the next kernel in late.
  bool overlapped = false;
  /// B is cut into pieces, which have a second tile in each stage.
  bool cuts = false;
  /// Of a line of B in one step, if that comes as codes.
  int code_bytes = 0;
  /// The sums of each step leave the tensor cores, which keep too few bits of those of float8.
  bool promotes = false;

  /// Whether three more warps work on B.
  bool converts() const { return cuts || code_bytes > 0; }
  int sums_per_thread() const {
    return rows / (alternate ? 1 : groups) * columns / 128 * (parts > 1 || promotes ? 2 : 1);
  }
  // Consumers with many sums borrow registers from a whole warpgroup of producers.
  bool borrows() const { return groups > 1 && sums_per_thread() > (cuts ? 32 : 64); }
  int registers() const { return cuts ? 2 * sums_per_thread() + 62 : sums_per_thread() + 46; }
  int threads() const { return groups * 128 + (borrows() || converts() ? 128 : 32); }
  int stage_bytes() const {
    return (rows + columns * (cuts ? 2 : 1)) * 128 + (columns * code_bytes + 1023) / 1024 * 1024;
  }
  int other_bytes() const {
    return (split > 1 ? rows * columns * 4 : 0) + (converts() ? 320 : 256);
  }
  int cluster() const { return pair ? 2 : split; }
};

int tile_depth(const Gemm& gemm) { return 8 * full_lanes(gemm.element); }

std::int64_t step_count(const Gemm& gemm) {
  return gemm.depth.hint() / gemm.channels.hint() * tiles_in(gemm.channels, tile_depth(gemm));
}

Dim block_count(const Gemm& gemm, const WgmmaTile& tile) {
  return gemm.batches * ceil_div(gemm.rows, tile.rows * (tile.pair ? 2 : 1)) *
         ceil_div(gemm.columns, tile.columns) * tile.cluster();
}

// [batch, line, depth], if TMA can walk it.
std::optional<Layout> as_box_source(const Layout& batch, const Layout& lines) {
  const Layout flat = batch.coalesced();
  if (flat.rank() > 1) return std::nullopt;
  return Layout{{element_count(flat.shape), lines.shape[0], lines.shape[1]},
                {flat.rank() == 1 ? flat.strides[0] : 0, lines.strides[0], 1},
                lines.offset};
}

// [image, *spatial, channel] with the channels of all groups, if TMA can walk it in windows.
std::optional<Layout> as_window_source(const Gemm& gemm) {
  const std::size_t rank = gemm.window.size();
  const std::int64_t farthest = rank == 2 ? 127 : 15;
  // A box must end with its group.
  if (rank < 2 || rank > 3 ||
      (gemm.batches != 1 && !gemm.channels.always_multiple_of(tile_depth(gemm)))) {
    return std::nullopt;
  }
  for (std::size_t i = 0; i < rank; ++i) {
    const WindowAxis& axis = gemm.window[i];
    const std::int64_t last =
        ((axis.output - 1) * axis.stride - axis.pad + 1 - gemm.left.shape[i + 1]).hint();
    // At another size, the last window starts up to a stride from where it does now.
    const std::int64_t reach = std::max(
        {axis.pad.hint(), std::abs(last) + 2 * axis.stride, (axis.size - 1) * axis.dilation});
    if (!axis.pad.is_constant() || axis.pad.hint() < 0 || axis.stride > 8 || reach > farthest) {
      return std::nullopt;
    }
  }
  Layout all = gemm.left;
  all.shape.back() = gemm.channels * gemm.batches;
  return all;
}

std::optional<TmaSources> tma_sources(const Gemm& gemm) {
  if (!gemm.context.target.warpgroup_mma || gemm.context.wide_indices) return std::nullopt;
  const std::optional<Layout> left =
      gemm.window.empty() ? as_box_source(gemm.left_batch, gemm.left) : as_window_source(gemm);
  const Layout lines = gemm.stored_right();
  const std::optional<Layout> right =
      as_box_source(lines.axes(0, lines.rank() - 2), lines.axes(lines.rank() - 2, lines.rank()));
  if (!left || !right || !has_forward_strides(*left) || !has_forward_strides(*right)) {
    return std::nullopt;
  }
  return TmaSources{*left, *right};
}

std::string describe(const Gemm& gemm, const WgmmaTile& tile) {
  return fmt::format(
      "wgmma {}x{}{}{}{}{}, {} stages, {} resident", tile.rows, tile.columns, gemm.note(),
      tile.alternate ? " alternating" : "", tile.pair ? " in pairs" : "",
      tile.split > 1 ? fmt::format(" split-K {}", tile.split) : "", tile.stages, tile.resident);
}

Kernel wgmma_kernel(const Gemm& gemm, const TmaSources& sources, const WgmmaTile& tile) {
  // TMA would round float32.
  const DType dtype = tile.cuts ? DType::uint32 : gemm.element;
  const bool interleaved = gemm.packing || gemm.codes;
  CudaWriter writer(gemm.context);
  // Sizes matter little to a kernel whose addresses TMA computes.
  if (gemm.context.shares_binaries) writer.pass_all_sizes();
  gemm.write(writer, interleaved ? 8 : 2);
  writer.add_map({writer.pointer_index({gemm.step.inputs[0].as_load()->slot}), dtype, sources.left,
                  tile.rows, gemm.window});
  writer.add_map({.pointer = writer.pointer_index(gemm.right_pointer()),
                  .dtype = gemm.codes ? DType::uint8 : dtype,
                  .layout = sources.right,
                  .lines = tile.columns / (tile.pair ? 2 : 1),
                  .line_bytes = gemm.codes ? tile.code_bytes : 128,
                  .is_streamed = gemm.streams_right()});
  writer.define("kTileRows", tile.rows);
  writer.define("kTileColumns", tile.columns);
  writer.define("kGroups", tile.groups);
  writer.define("kStages", tile.stages);
  writer.define("kSplit", tile.split);
  const std::int64_t slices = tiles_in(gemm.channels, tile_depth(gemm) / 4);
  writer.define("kDepthSlices",
                gemm.channels.is_constant() && slices < 4 ? static_cast<int>(slices) : 4);
  writer.define("kParts", tile.parts);
  writer.flag("kOverlapped", tile.overlapped);
  writer.flag("kAlternate", tile.alternate);
  writer.flag("kPair", tile.pair);
  writer.flag("kInterleaved", interleaved);
  writer.flag("kRightIsWeight", interleaved);
  writer.flag("kPrefetchesRight", !tile.pair && !gemm.streams_right());
  writer.flag("kBorrowsRegisters", tile.borrows());
  write_wgmma(writer, {"wgmma", gemm.element, tile.columns, tile.cuts, false, gemm.byte_types()});
  if (tile.cuts) write_wgmma(writer, {"wgmma_bf16", DType::bfloat16, tile.columns, true});
  if (gemm.mends() || gemm.codes) gemm.write_right(writer, false);
  writer.include("gemm_wgmma");
  Kernel kernel =
      writer.finish("gemm_wgmma", describe(gemm, tile),
                    {.blocks = block_count(gemm, tile),
                     .threads = tile.threads(),
                     .blocks_per_core = tile.resident,
                     .cluster = tile.cluster(),
                     .shared_bytes = tile.stages * tile.stage_bytes() + tile.other_bytes(),
                     .persistent = tile.split == 1});
  kernel.split = tile.split;
  return kernel;
}

// Chooses the stages and the resident blocks; false if the tile does not fit.
bool fit(WgmmaTile& tile, const Gemm& gemm) {
  const Target& target = gemm.context.target;
  const std::int64_t blocks = block_count(gemm, tile).hint();
  const std::int64_t rounds = tiles_in(blocks, target.cores);
  const std::int64_t steps = tiles_in(step_count(gemm), tile.split);
  const int warps_per_scheduler = 16384 / 32 / tile.registers();
  const int by_registers = std::max(warps_per_scheduler * 4 / (tile.threads() / 32), 1);
  const int least_bytes = (steps > 2 ? 3 : 2) * tile.stage_bytes() + tile.other_bytes();
  const int by_memory = (target.shared_bytes + 1024) / (least_bytes + 1024);
  const int most_resident =
      tile.borrows() ? std::min(by_memory, 1) : std::min({by_registers, by_memory, 4});
  if (most_resident == 0) return false;
  tile.resident = static_cast<int>(std::min<std::int64_t>(most_resident, rounds));
  // A small grid leaves room for the next kernel's blocks, which then load their weights early.
  const bool leaves_room = rounds == 1 && most_resident > 1 && tile.stage_bytes() <= 24 * 1024;
  const int budget = (target.shared_bytes + 1024) / (leaves_room ? 2 : tile.resident) - 1024;
  const std::int64_t useful =
      gemm.context.shares_binaries ? 8 : steps * tiles_in(rounds, tile.resident);
  tile.stages = static_cast<int>(std::clamp<std::int64_t>(
      std::min<std::int64_t>((budget - tile.other_bytes()) / tile.stage_bytes(), useful), 2, 12));
  return true;
}

double cycles(const Gemm& gemm, const WgmmaTile& tile) {
  const int cores = gemm.context.target.cores;
  const Rates& rates = gemm.context.target.rates;
  // Clusters of more than two cannot use every core.
  const int usable = tile.split > 2 ? cores * 10 / 11 : cores;
  const std::int64_t blocks = block_count(gemm, tile).hint();
  const auto rounds = static_cast<double>(tiles_in(blocks, usable));
  const auto steps = static_cast<double>(tiles_in(step_count(gemm), tile.split));
  const double area = tile.rows * tile.columns;
  const double fetched = tile.rows * 128 + tile.columns * (gemm.codes  ? tile.code_bytes
                                                           : tile.pair ? 128 / 1.8
                                                                       : 128);
  // TMA fetches half as much again as cp.async, and more while half of the cores rest.
  const double bandwidth = rates.fetch * (blocks * 2 <= cores ? 1.72 : 1.5);
  const double shared = tile.rows / 64.0 * (64 + tile.columns * gemm.passes()) * 128 +
                        (tile.rows + tile.columns * (tile.cuts    ? 7
                                                     : gemm.codes ? 3
                                                                  : 1)) *
                            64;
  // A warpgroup cuts A and takes its sums out while the tensor cores serve another.
  const double turn = tile.cuts ? 300.0 + tile.columns * (2 * gemm.passes() + 0.5) : 0;
  // Three warps take turns over the codes, in pieces of 16 bytes. A second block helps little.
  const double converting =
      gemm.codes
          ? 350.0 + 250.0 * static_cast<double>(tiles_in(tile.columns * tile.code_bytes / 16, 96))
          : 0;
  const double step = std::max({area / 32 * gemm.passes(), fetched / bandwidth, shared / 128,
                                converting, std::max(turn, 1000.0 / tile.stages) / tile.resident});
  const double sums = steps * step;
  const double operations = gemm.result_operations();
  const double epilogue =
      300 + area / tile.split *
                std::max(gemm.result_bytes() / rates.store, (3 + operations) / (tile.groups * 40));
  const bool overlaps = tile.alternate || tile.resident > 1;
  const double total =
      overlaps ? rounds * std::max(sums + epilogue / 8, epilogue * 0.8) + std::min(sums, epilogue)
               : rounds * (sums + epilogue);
  const double exchange = tile.split > 1 ? 1100 + area / 8 * rounds : tile.pair ? 700 : 0;
  return 2000 + total + exchange;
}

std::vector<WgmmaTile> shapes_of(int columns, bool cuts) {
  std::vector<WgmmaTile> shapes = {{64, columns, 1}, {128, columns, 2}};
  if (cuts) {
    // A thread holds its sums twice.
    if (columns > 128) return {};
    if (columns <= 64) shapes.push_back({192, columns, 3});
    for (WgmmaTile& shape : shapes) shape.cuts = true;
    return shapes;
  }
  if (columns >= 64 && columns <= 128) {
    shapes.push_back({128, columns, 2, true});
    shapes.push_back({256, columns, 2});
  }
  if (columns >= 128 && columns <= 192) shapes.push_back({192, columns, 3});
  if (columns >= 160) shapes.push_back({64, columns, 2, true});
  return shapes;
}

std::vector<WgmmaTile> tiles_to_consider(const Gemm& gemm) {
  const std::int64_t cores = gemm.context.target.cores;
  const bool is_sparing = gemm.context.shares_binaries;
  std::vector<WgmmaTile> tiles;
  for (const int columns : {32, 64, 96, 128, 160, 192, 256}) {
    if (is_sparing && !std::has_single_bit<unsigned>(columns)) continue;
    // It is so near its neighbours that it pays only where it leaves no part of a tile idle.
    if (columns == 160 && !gemm.columns.always_multiple_of(columns)) continue;
    if (columns > 32 && columns - gemm.columns.hint() >= std::max(32, columns / 4)) continue;
    for (WgmmaTile shape : shapes_of(columns, gemm.emulation != Emulation::none)) {
      if (gemm.codes) shape.code_bytes = gemm.step_pieces() * 16;
      shape.promotes = is_float8(gemm.element);
      if (shape.promotes &&
          (shape.alternate || shape.sums_per_thread() > (shape.groups > 2 ? 64 : 128)))
        continue;
      // A converting warp holds the scales of its codes in few registers.
      if (gemm.codes && columns * gemm.step_scalings() > 512) continue;
      const std::int64_t blocks = block_count(gemm, shape).hint();
      if (shape.alternate && blocks <= cores) continue;
      tiles.push_back(shape);
      if (blocks * 3 >= cores * 2 && step_count(gemm) >= 4 && columns >= 128 && !gemm.codes) {
        tiles.emplace_back(shape).pair = true;
      }
      const bool can_split = !shape.alternate && shape.groups <= 2 &&
                             shape.sums_per_thread() <= 64 && gemm.depth.is_constant();
      for (const int split : {2, 4, 8}) {
        if (is_sparing && split != 4) continue;
        if (can_split && blocks * split <= 2 * cores && step_count(gemm) >= 2 * split) {
          tiles.emplace_back(shape).split = split;
        }
      }
    }
  }
  return tiles;
}

// The compiler may hoist a product that several results share, and then not contract it with the
// sum that follows. Whether it does depends on the tile, and changes the rounding.
bool rounds_alike_in_any_tile(const Expression& result) {
  std::vector<bool> has_anchor;
  for (const Instruction& instruction : result.code) {
    has_anchor.push_back(instruction.opcode == Opcode::anchor ||
                         std::ranges::any_of(instruction.operands,
                                             [&](int operand) { return has_anchor[operand]; }));
    if (instruction.opcode == Opcode::apply && is_float(instruction.dtype) && !has_anchor.back() &&
        instruction.function != Function::cast && instruction.function != Function::copy &&
        instruction.function != Function::add) {
      return false;
    }
  }
  return true;
}

}  // namespace

// Alone, small tiles on every core end soonest. Large ones fetch less for each sum.
std::optional<Kernel> overlapped_wgmma(const Step& step, const CodegenContext& context,
                                       const Kernel& alone) {
  constexpr int kShares = 3;
  // With fewer multiplications for each core, a kernel's time is mostly its start.
  constexpr std::int64_t kLeastWork = 1'500'000;
  const std::int64_t cores = context.target.cores;
  if (alone.split == 0 || alone.blocks.hint() > 2 * cores ||
      !rounds_alike_in_any_tile(step.result)) {
    return std::nullopt;
  }
  Target part = context.target;
  part.cores = std::max(part.cores / kShares, 2);
  const CodegenContext share = {context.platform,   part,          context.slots,
                                context.read_plain, context.table, context.wide_indices};
  const Gemm gemm(step, share);
  const Dim work = gemm.batches * gemm.rows * gemm.columns * gemm.depth;
  if (work.hint() < kLeastWork * cores || gemm.emulation != Emulation::none || gemm.codes ||
      is_float8(gemm.element))
    return std::nullopt;

  std::optional<WgmmaTile> best;
  for (WgmmaTile tile : tiles_to_consider(Gemm(step, context))) {
    tile.overlapped = true;
    if (tile.split == 1 && !tile.alternate && tile.groups <= 2) tile.parts = alone.split;
    const bool sums_alike = tile.split * tile.parts == alone.split;
    if (!sums_alike || tile.sums_per_thread() > 128 || !fit(tile, gemm)) continue;
    if (!best || cycles(gemm, tile) < cycles(gemm, *best)) best = tile;
  }
  const std::optional<TmaSources> sources = tma_sources(gemm);
  if (!best || !sources) return std::nullopt;
  return wgmma_kernel(gemm, *sources, *best);
}

void add_wgmma_candidates(const Gemm& gemm, GemmCandidates& candidates) {
  const std::optional<TmaSources> sources = tma_sources(gemm);
  if (!sources) return;
  if (gemm.is_mixed()) return add_mixed_candidates(gemm, *sources, candidates);
  for (WgmmaTile tile : tiles_to_consider(gemm)) {
    if (!fit(tile, gemm)) continue;
    const int kind = tile.split > 1 ? 100 + tile.split
                                    : tile.rows + (tile.alternate ? 1 : 0) + (tile.pair ? 2 : 0);
    candidates.push_back({cycles(gemm, tile), kind, [sources = *sources, tile](const Gemm& same) {
                            return wgmma_kernel(same, sources, tile);
                          }});
  }
}

}  // namespace roost::cuda
