#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/gpu/lanes.h"
#include "backends/vulkan/device/target.h"
#include "graph/schedule.h"

namespace roost::vulkan {

// This back end is built on the shared layer, and uses its words as its own.
using namespace roost::gpu;

/// One way to run a step. Its arguments are 64-bit words: the addresses, then the dims.
struct Shader {
  /// Stands among the slots for the status word.
  static constexpr int kStatus = -1;

  std::string description;
  std::string source;
  std::vector<int> slots;
  Dims dims;
  /// Of workgroups.
  Dim blocks;
};

/// What generating a shader needs to know, apart from the step.
struct Context {
  const std::vector<Slot>& slots;
  const Target& target;
};

/// Up to `most` ways to run the step, the one that is expected to be fastest first. Each serves
/// every value of the step's symbols, and is chosen for their hints.
std::vector<Shader> shaders_for(const Step& step, const Context& context, std::size_t most);

}  // namespace roost::vulkan
