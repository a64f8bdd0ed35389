#include "backends/cpu/kernels/tiling.h"

#include <algorithm>

namespace roost::cpu {

Tiling::Tiling(Extent whole, Extent tile)
    : whole_(whole),
      tile_{std::max<std::int64_t>(1, std::min(tile.rows, whole.rows)),
            std::max<std::int64_t>(1, std::min(tile.columns, whole.columns))},
      counts_{divide_up(whole.rows, tile_.rows), divide_up(whole.columns, tile_.columns)} {}

Tiling Tiling::of(const Formula& formula) {
  constexpr std::int64_t kTallRows = 32;
  constexpr std::int64_t kAlignment = 64;
  const Extent whole = formula.extent();
  const std::int64_t least_rows =
      formula.favours_tall_tiles() ? std::clamp<std::int64_t>(whole.rows, 1, kTallRows) : 1;
  const std::int64_t widest = kTaskElements / least_rows;
  const std::int64_t columns = whole.columns <= widest
                                   ? std::max<std::int64_t>(whole.columns, 1)
                                   : even_piece(whole.columns, widest, kAlignment);
  return {whole, {std::max(least_rows, kTaskElements / columns), columns}};
}

double Tiling::duration(const Costs& costs) const {
  // Threads never keep quite the same pace, so the last one is late by a part of a tile.
  constexpr double kLateness = 0.3;
  const auto rounds = static_cast<double>(divide_up(costs.batch * count(), costs.threads));
  return (rounds + kLateness) * (static_cast<double>(tile_.rows) + costs.row_overhead) *
         (static_cast<double>(tile_.columns) + costs.column_overhead);
}

Tiling Tiling::quickest(Extent whole, const Costs& costs) {
  const auto evenly = [&](Extent most) {
    return Tiling(whole,
                  {even_piece(whole.rows, most.rows), even_piece(whole.columns, most.columns)});
  };
  Tiling best = evenly(costs.largest);
  if (costs.threads == 1) return best;
  const Extent largest = best.tile_;
  for (std::int64_t columns = largest.columns; columns > 0; columns /= 2) {
    for (std::int64_t rows = largest.rows; rows > 0; rows = rows * 7 / 8) {
      const Tiling candidate = evenly({rows, columns});
      if (candidate.duration(costs) < best.duration(costs)) best = candidate;
    }
  }
  return best;
}

Tile Tiling::at(std::int64_t down, std::int64_t across) const {
  const std::int64_t row = down * tile_.rows;
  const std::int64_t column = across * tile_.columns;
  return {.row = row,
          .column = column,
          .extent = {std::min(tile_.rows, whole_.rows - row),
                     std::min(tile_.columns, whole_.columns - column)}};
}

}  // namespace roost::cpu
