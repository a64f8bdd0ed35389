#include <algorithm>

#include "backends/cuda/codegen/product.h"

namespace roost::cuda {
namespace {

struct MmaTile {
  int rows;
  int columns;
  int warps_down;
  int warps_across;
  int chunks = 8;
  int stages = 3;

  int threads() const { return warps_down * warps_across * 32; }
  int shared_bytes() const { return (rows + columns) * chunks * 16 * stages; }
};

Kernel mma_kernel(const Product& product, const MmaTile& tile) {
  KernelWriter writer(product.context);
  product.write(writer, 8);
  writer.constant("kTileRows", tile.rows);
  writer.constant("kTileColumns", tile.columns);
  writer.constant("kWarpsAcross", tile.warps_across);
  writer.constant("kChunks", tile.chunks);
  writer.constant("kStages", tile.stages);
  writer.flag("kInterleaved", true);
  writer.flag("kRightIsWeight", product.packing.has_value());
  const Layout lines = product.right_lines();
  const int column_axis = lines.rank() - 2;
  writer.line("INLINE const Element* right(const Args& a) {{ return {}; }}",
              writer.address(product.right_pointer(), product.step.dtype));
  const std::string start = writer.text(lines.offset);
  const std::string batch = writer.walk(lines.axes(0, column_axis), "batch");
  writer.line(
      "INLINE Index right_offset(const Args& a, Index batch, Index column) {{\n"
      "  return {} + {} + column * {};\n}}",
      start, batch, writer.text(lines.strides[column_axis]));
  writer.include("product_mma.cuh");
  return std::move(writer).finish(
      "product_mma", fmt::format("mma {}x{}, {} stages", tile.rows, tile.columns, tile.stages),
      {.blocks = product.batches * ceil_div(product.rows, tile.rows) *
                 ceil_div(product.columns, tile.columns),
       .threads = tile.threads(),
       .shared_bytes = tile.shared_bytes()},
      "multiply(a);");
}

// Short sums get short steps and few stages, so that more blocks are resident.
MmaTile fitted(MmaTile tile, const Product& product, std::int64_t blocks) {
  const auto chunks = tiles_in(product.depth, full_lanes(product.step.dtype));
  tile.chunks = chunks <= 2 ? 2 : chunks <= 4 || (chunks <= 20 && (chunks - 1) % 8 < 4) ? 4 : 8;
  const std::int64_t steps = (chunks + tile.chunks - 1) / tile.chunks;
  const int most = blocks <= product.context.target.multiprocessors ? 6 : 3;
  const bool one_step = steps == 1 && product.depth.is_constant();
  tile.stages = one_step ? 1 : static_cast<int>(std::min<std::int64_t>(steps + 1, most));
  while (tile.shared_bytes() > std::min(product.context.target.shared_memory_bytes, 99 * 1024)) {
    --tile.stages;
  }
  return tile;
}

double microseconds(const Product& product, const MmaTile& tile, std::int64_t blocks) {
  const int multiprocessors = product.context.target.multiprocessors;
  const auto rounds = static_cast<double>(tiles_in(blocks, multiprocessors));
  const auto steps = static_cast<double>(
      tiles_in(product.depth, std::int64_t{tile.chunks} * full_lanes(product.step.dtype)));
  const double area = tile.rows * tile.columns;
  const double fetched = (tile.rows + tile.columns) * tile.chunks * 16;
  const double shared =
      (tile.rows * tile.warps_across + tile.columns * tile.warps_down) * tile.chunks * 16;
  const double step =
      std::max({area * tile.chunks * 8 / 1100, fetched / 36, (shared + fetched) / 110});
  const double throughput = rounds * (steps * step + area * product.result_bytes() / 24 + 150);
  const double latency = steps * std::max(step + 170, 900.0 / std::max(tile.stages - 1, 1)) +
                         area / tile.threads() * 12;
  return (1500 + std::max(throughput, latency)) / 1700;
}

}  // namespace

void add_mma_candidates(const Product& product, ProductCandidates& candidates) {
  constexpr MmaTile kTiles[] = {{128, 128, 2, 4}, {128, 96, 4, 1}, {128, 64, 4, 1}, {128, 32, 4, 1},
                                {64, 128, 2, 2},  {64, 96, 4, 1},  {64, 64, 2, 2},  {64, 32, 4, 1},
                                {32, 64, 2, 2},   {32, 32, 2, 1},  {16, 64, 1, 2}};
  for (const MmaTile& shape : kTiles) {
    const std::int64_t blocks = product.batches.hint() * tiles_in(product.rows, shape.rows) *
                                tiles_in(product.columns, shape.columns);
    const MmaTile tile = fitted(shape, product, blocks);
    const int family = product.context.target.architecture == 90 ? 0 : -tile.rows;
    candidates.push_back({microseconds(product, tile, blocks), family,
                          [&product, tile] { return mma_kernel(product, tile); }});
  }
}

}  // namespace roost::cuda
