#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "graph/dim_table.h"
#include "graph/schedule.h"

namespace roost {

/// A temporary slot, from the first step that writes it to the last that uses it.
struct Lifetime {
  int slot = 0;
  std::int64_t bytes = 0;
  int first = -1;
  int last = -1;
  /// In the arena.
  std::int64_t offset = 0;
};

/// Where the temporary slots lie in one arena, at given dims.
struct MemoryPlan {
  std::int64_t arena_bytes = 0;
  /// The most that is live at once, which no packing can beat.
  std::int64_t peak_bytes = 0;
  std::vector<Lifetime> lifetimes;
};

/// Places a schedule's temporaries at any dims. Thread-safe.
class MemoryPlanner {
 public:
  explicit MemoryPlanner(const Schedule& schedule);

  /// The bytes of each distinct size among them. A plan has room for any that are no larger.
  Shape sizes(std::span<const std::int64_t> symbols) const;
  MemoryPlan plan(std::span<const std::int64_t> sizes) const;

 private:
  struct Temporary {
    Lifetime lifetime;
    /// Its position among the sizes.
    std::size_t size;
  };

  int steps_;
  std::vector<Temporary> temporaries_;
  DimTable table_;
  /// Positions in the table.
  std::vector<int> sizes_;
};

}  // namespace roost
