#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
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

/// Fills an empty list of groups, in the order of their first steps.
class StepGrouper {
 public:
  explicit StepGrouper(std::vector<TuningGroup>& groups) : groups_(groups) {}

  void add_step(const std::string& key, std::size_t candidates);

 private:
  std::vector<TuningGroup>& groups_;
  std::unordered_map<std::string, std::size_t> positions_;
  int step_count_ = 0;
};

}  // namespace roost::gpu
