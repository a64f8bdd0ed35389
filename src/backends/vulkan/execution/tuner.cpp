#include "backends/vulkan/execution/tuner.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/gpu/disk_cache.h"
#include "backends/vulkan/compiler/glsl.h"

namespace roost::vulkan {
namespace {

std::string key_of(const std::vector<Shader>& candidates, const Target& target) {
  std::string text = toolchain_digest() + target.identity;
  for (const Shader& shader : candidates) {
    text += shader.source + to_string(shader.dims) + to_string(shader.blocks);
  }
  return digest(text) + ".choice";
}

}  // namespace

Tuner::Tuner(const Resident& plan, std::vector<std::vector<Shader>> candidates,
             const CompileJob& job)
    : plan_(plan), candidates_(std::move(candidates)), job_(job) {
  StepGrouper grouper(groups_);
  for (const std::vector<Shader>& shaders : candidates_) {
    grouper.add_step(key_of(shaders, plan.gpu.target()), shaders.size());
  }
}

std::vector<Shader> Tuner::pick(std::size_t rank) const {
  std::vector<Shader> shaders(candidates_.size());
  for (const TuningGroup& group : groups_) {
    const std::size_t choice = group.choice.value_or(std::min(rank, count_in(group) - 1));
    for (const int step : group.steps) shaders[step] = candidates_[step][choice];
  }
  return shaders;
}

ShaderSet Tuner::best_known() const { return load_set(pick(0), plan_.gpu.pipelines(), job_); }

// Each round runs the whole plan in order, so a shader finds the caches as it will in use.
void Tuner::measure(const Shape& symbols, const Launch& launch) {
  std::vector<const std::string*> untried;
  std::size_t rounds = 0;
  for (const TuningGroup& group : groups_) {
    if (group.choice) continue;
    rounds = std::max(rounds, count_in(group));
    for (const Shader& shader : candidates_[group.steps[0]]) untried.push_back(&shader.source);
  }
  // All compile at once, and are held until the last round.
  const std::vector<PipelinePtr> held = plan_.gpu.pipelines().load(untried, job_);

  std::vector<std::vector<double>> times;
  times.reserve(groups_.size());
  for (const TuningGroup& group : groups_) {
    times.emplace_back(count_in(group), std::numeric_limits<double>::infinity());
  }
  // Twice over, as a GPU that sat idle through the compiling is slow at first.
  for (std::size_t round = 0; round < 2 * rounds; ++round) {
    const std::size_t rank = round % rounds;
    const ShaderSet shaders = load_set(pick(rank), plan_.gpu.pipelines(), job_);
    const std::vector<double> seconds = Sequence(plan_, shaders, symbols, launch).time(launch);
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      if (rank >= times[i].size()) continue;
      double total = 0;
      for (const int step : groups_[i].steps) total += seconds[step];
      times[i][rank] = std::min(times[i][rank], total);
    }
  }
  for (std::size_t i = 0; i < groups_.size(); ++i) {
    if (!groups_[i].choice) groups_[i].choose(times[i]);
  }
}

}  // namespace roost::vulkan
