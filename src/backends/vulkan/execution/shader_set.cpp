#include "backends/vulkan/execution/shader_set.h"

#include <utility>

namespace roost::vulkan {

ShaderSet load_set(std::vector<Shader> shaders, Pipelines& pipelines, const CompileJob& job) {
  std::vector<const std::string*> sources;
  for (const Shader& shader : shaders) {
    if (!shader.source.empty()) sources.push_back(&shader.source);
  }
  const std::vector<PipelinePtr> loaded = pipelines.load(sources, job);
  auto pipeline = loaded.begin();
  ShaderSet set;
  for (Shader& shader : shaders) {
    const bool is_blank = std::exchange(shader.source, {}).empty();
    set.push_back({std::move(shader), is_blank ? nullptr : *pipeline++});
  }
  return set;
}

}  // namespace roost::vulkan
