#pragma once

#include "backends/cpu/expression/formula.h"

namespace roost::cpu {

/// About as many elements as it pays to hand to another thread.
constexpr std::int64_t kTaskElements = 8192;

/// Cuts a matrix into tiles, numbered row by row.
class Tiling {
 public:
  /// A tile takes (rows + row_overhead) * (columns + column_overhead) to compute.
  struct Costs {
    /// What the caches hold.
    Extent largest;
    double row_overhead = 0;
    double column_overhead = 0;
    /// How many such matrices the threads share.
    std::int64_t batch = 1;
    int threads = 1;
  };

  Tiling() = default;
  Tiling(Extent whole, Extent tile);
  /// Tiles of about kTaskElements, and as tall as the formula needs.
  static Tiling of(const Formula& formula);
  /// The even tiles with which the last thread finishes soonest.
  static Tiling quickest(Extent whole, const Costs& costs);

  std::int64_t count() const { return counts_.rows * counts_.columns; }
  Extent counts() const { return counts_; }
  Tile at(std::int64_t down, std::int64_t across) const;
  Tile operator[](std::int64_t index) const {
    return at(index / counts_.columns, index % counts_.columns);
  }
  /// The same tiles, numbered column by column.
  Tile by_columns(std::int64_t index) const {
    return at(index % counts_.rows, index / counts_.rows);
  }

 private:
  double duration(const Costs& costs) const;

  Extent whole_;
  Extent tile_;
  Extent counts_;
};

}  // namespace roost::cpu
