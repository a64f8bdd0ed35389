#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

namespace roost::gpu {

/// Steps that have the same candidates, such as one layer of each block. They are timed together.
struct TuningGroup {
  /// Stands for the candidates and the GPU, and names the choice in the disk cache.
  std::string key;
  std::vector<int> steps;
  /// Nothing until the candidates have been timed, in this process or an earlier one.
  std::optional<std::size_t> choice;

  /// Settles on the candidate with the least time.
  std::size_t choose(std::span<const double> times);
};

/// Puts the next step into its group.
void add_step(std::vector<TuningGroup>& groups, const std::string& key, std::size_t candidates);

}  // namespace roost::gpu
