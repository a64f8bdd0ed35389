#pragma once

#include "backends/gpu/tuning.h"
#include "backends/vulkan/execution/sequence.h"

namespace roost::vulkan {

/// Chooses among each step's candidates. Choices that were measured are kept on disk.
class Tuner {
 public:
  /// The candidates come in order of expected merit.
  Tuner(const Resident& plan, std::vector<std::vector<Shader>> candidates, const CompileJob& job);

  /// What was measured before, else what is expected to be best.
  ShaderSet best_known() const;

  /// Times the candidates of the steps that were not measured before. This overwrites the
  /// launch's temporaries and outputs.
  void measure(const Shape& symbols, const Launch& launch);

 private:
  /// Steps that are not settled take their candidate of this rank, or their last.
  std::vector<Shader> pick(std::size_t rank) const;
  std::size_t count_in(const TuningGroup& group) const {
    return candidates_[group.steps[0]].size();
  }

  const Resident& plan_;
  std::vector<std::vector<Shader>> candidates_;
  CompileJob job_;
  std::vector<TuningGroup> groups_;
};

}  // namespace roost::vulkan
