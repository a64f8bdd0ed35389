#pragma once

#include <optional>
#include <span>
#include <string>

#include "backends/gpu/platform.h"

namespace roost::gpu {

/// Chooses among each step's candidates. Choices that were measured are kept on disk.
class Tuner {
 public:
  /// The candidates come in order of expected merit. A kernel may serve many sizes, so each step
  /// has a text that stands for its own.
  Tuner(std::vector<std::vector<Kernel>> candidates, std::span<const std::string> sizes,
        const CompileJob& job);

  /// What was measured before, else what is expected to be best.
  KernelSet best_known() const;

  /// Times the candidates of the steps that were not measured before. This overwrites the
  /// launch's temporaries and outputs.
  void measure(const ResidentPlan& plan, const Shape& symbols, const Launch& launch);

 private:
  /// Steps that have the same candidates, such as one layer of each block. They are timed together.
  struct Group {
    /// Stands for the candidates, the sizes and the GPU, and names the choice in the disk cache.
    std::string key;
    std::vector<int> steps;
    /// Nothing until the candidates have been timed, in this process or an earlier one.
    std::optional<std::size_t> choice;
  };

  std::vector<std::vector<Kernel>> candidates_;
  CompileJob job_;
  /// In the order of their first steps.
  std::vector<Group> groups_;
};

}  // namespace roost::gpu
