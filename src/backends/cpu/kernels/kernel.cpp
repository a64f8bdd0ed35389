#include "backends/cpu/kernels/kernel.h"

#include <algorithm>

#include "tensor/device_state.h"

namespace roost::cpu {

BufferPtr Context::allocate(std::int64_t bytes) const {
  return host_device().state().allocate(bytes, queue);
}

Tiling::Tiling(Extent whole, Extent tile)
    : whole_(whole),
      tile_{std::max<std::int64_t>(1, std::min(tile.rows, whole.rows)),
            std::max<std::int64_t>(1, std::min(tile.columns, whole.columns))},
      counts_{divide_up(whole.rows, tile_.rows), divide_up(whole.columns, tile_.columns)} {}

Tiling Tiling::of(const Formula& formula) {
  constexpr std::int64_t kTransposedRows = 32;
  constexpr std::int64_t kAlignment = 64;
  const Extent whole = formula.extent();
  const std::int64_t least_rows =
      formula.transposes() ? std::clamp<std::int64_t>(whole.rows, 1, kTransposedRows) : 1;
  const std::int64_t widest = kTaskElements / least_rows;
  const std::int64_t columns = whole.columns <= widest
                                   ? std::max<std::int64_t>(whole.columns, 1)
                                   : even_piece(whole.columns, widest, kAlignment);
  return {whole, {std::max(least_rows, kTaskElements / columns), columns}};
}

Tiling Tiling::shrunk(Extent whole, const Limits& limits) {
  Extent most = limits.largest;
  while (true) {
    const Tiling tiling(whole, {even_piece(whole.rows, most.rows, limits.row_unit),
                                even_piece(whole.columns, most.columns)});
    const bool rows_can = most.rows > limits.fewest_rows;
    if (tiling.count() >= limits.wanted || (!rows_can && most.columns == 1)) return tiling;
    if (rows_can && (limits.rows_shrink_first || most.columns == 1)) {
      most.rows = std::max(limits.fewest_rows, most.rows * 2 / 3);
    } else {
      most.columns /= 2;
    }
  }
}

Tile Tiling::at(std::int64_t down, std::int64_t across) const {
  const std::int64_t row = down * tile_.rows;
  const std::int64_t column = across * tile_.columns;
  return {.row = row,
          .column = column,
          .extent = {std::min(tile_.rows, whole_.rows - row),
                     std::min(tile_.columns, whole_.columns - column)}};
}

void write_all(const Context& context, const Formula& formula, Target to) {
  const Tiling tiling = Tiling::of(formula);
  parallel_for(context.threads, tiling.count(), [&](std::int64_t task) {
    const Tile tile = tiling[task];
    formula.write(context, tile, to.from(tile.row, tile.column * formula.element_bytes()));
  });
}

}  // namespace roost::cpu
