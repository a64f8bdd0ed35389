#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace roost::cuda {

/// What this machine has of all that CUDA needs.
struct Inventory {
  struct Library {
    /// 13000 is 13.0; 0 if it cannot be used, for the reason in `problem`.
    int version = 0;
    std::string problem;
  };
  struct Card {
    std::string model;
    std::int64_t memory_bytes = 0;
  };

  Library driver;
  Library nvrtc;
  /// By ordinal.
  std::vector<Card> cards;
};

Inventory take_inventory();

}  // namespace roost::cuda
