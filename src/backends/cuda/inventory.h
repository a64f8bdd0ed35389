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
    /// Empty if the driver cannot describe it.
    std::string model;
    std::int64_t memory_bytes = 0;
  };

  Library driver;
  Library nvrtc;
  /// By ordinal.
  std::vector<Card> cards;
};

Inventory take_inventory();

/// Whether there is a driver, and the environment does not hide every GPU. Unlike all else here, it
/// does not start CUDA, which the child of a later fork could not use.
bool seems_available();

}  // namespace roost::cuda
