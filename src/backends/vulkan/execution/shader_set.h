#pragma once

#include <vector>

#include "backends/vulkan/codegen/shader.h"
#include "backends/vulkan/compiler/pipelines.h"

namespace roost::vulkan {

/// A shader, less its source, and what that was compiled to.
struct LoadedShader {
  Shader shader;
  PipelinePtr pipeline;
};

/// One for each step. Those of steps on the host are blank.
using ShaderSet = std::vector<LoadedShader>;

ShaderSet load_set(std::vector<Shader> shaders, Pipelines& pipelines, const CompileJob& job);

}  // namespace roost::vulkan
