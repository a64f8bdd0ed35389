#include "backends/vulkan/compiler/pipelines.h"

#include <cstring>
#include <unordered_set>

#include "backends/gpu/disk_cache.h"
#include "backends/gpu/exit_guard.h"
#include "backends/gpu/parallel.h"
#include "backends/vulkan/compiler/glsl.h"
#include "backends/vulkan/device/owned.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

std::vector<std::uint32_t> spirv_of(const std::string& key, const std::string& source) {
  const std::string name = key + ".spv";
  std::optional<std::string> bytes = gpu::read_cached(name);
  if (!bytes) {
    bytes = compile_glsl(source);
    gpu::write_cached(name, *bytes);
  }
  std::vector<std::uint32_t> words(bytes->size() / sizeof(std::uint32_t));
  std::memcpy(words.data(), bytes->data(), words.size() * sizeof(std::uint32_t));
  return words;
}

}  // namespace

Pipelines::Pipelines(const Adapter& adapter, VkDevice device) : adapter_(adapter), device_(device) {
  const VkDescriptorSetLayoutBinding arguments = {
      .descriptorType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC,
      .descriptorCount = 1,
      .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
  const VkDescriptorSetLayoutCreateInfo set = {
      .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
      .bindingCount = 1,
      .pBindings = &arguments};
  ROOST_VULKAN(vkCreateDescriptorSetLayout, device, &set, nullptr, &set_layout_);
  const VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .setLayoutCount = 1,
                                             .pSetLayouts = &set_layout_};
  ROOST_VULKAN(vkCreatePipelineLayout, device, &layout, nullptr, &layout_);
}

VkPipeline Pipelines::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = loaded_.find(key);
  return found == loaded_.end() ? VK_NULL_HANDLE : found->second;
}

// Each pipeline has a driver's cache to itself, so that processes never need to merge theirs.
VkPipeline Pipelines::create(const std::string& key, const std::string& source) const {
  const gpu::ExitGuard guard;
  const std::vector<std::uint32_t> words = spirv_of(key, source);
  const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                         .codeSize = words.size() * sizeof(words[0]),
                                         .pCode = words.data()};
  Owned<VkShaderModule, &Loader::vkDestroyShaderModule> module(device_);
  ROOST_VULKAN(vkCreateShaderModule, device_, &code, nullptr, module.place());

  const std::string name = gpu::digest(key + adapter_.target.identity) + ".pipeline";
  std::string binary = gpu::read_cached(name).value_or("");
  const VkPipelineCacheCreateInfo stored = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                            .initialDataSize = binary.size(),
                                            .pInitialData = binary.data()};
  Owned<VkPipelineCache, &Loader::vkDestroyPipelineCache> cache(device_);
  ROOST_VULKAN(vkCreatePipelineCache, device_, &stored, nullptr, cache.place());

  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroup = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
      .requiredSubgroupSize = static_cast<std::uint32_t>(adapter_.target.subgroup)};
  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main"},
      .layout = layout_};
  if (adapter_.pins_subgroup) {
    info.stage.pNext = &subgroup;
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  }
  VkPipeline pipeline = VK_NULL_HANDLE;
  ROOST_VULKAN(vkCreateComputePipelines, device_, cache.get(), 1, &info, nullptr, &pipeline);

  if (binary.empty()) {
    std::size_t size = 0;
    ROOST_VULKAN(vkGetPipelineCacheData, device_, cache.get(), &size, nullptr);
    binary.resize(size);
    ROOST_VULKAN(vkGetPipelineCacheData, device_, cache.get(), &size, binary.data());
    gpu::write_cached(name, binary);
  }
  return pipeline;
}

std::vector<VkPipeline> Pipelines::load(std::span<const std::string* const> sources,
                                        const CompileJob& job) {
  std::vector<std::string> keys;
  std::unordered_set<std::string> seen;
  std::vector<std::size_t> missing;
  for (const std::string* source : sources) {
    const std::string& key = keys.emplace_back(gpu::digest(toolchain_digest() + *source));
    if (find(key) == VK_NULL_HANDLE && seen.insert(key).second) missing.push_back(keys.size() - 1);
  }
  gpu::in_parallel(missing.size(), job.threads, [&](std::size_t i) {
    if (job.cancelled != nullptr && *job.cancelled) fail("compiling was cancelled");
    VkPipeline pipeline = create(keys[missing[i]], *sources[missing[i]]);
    ++job.counter;
    const std::lock_guard lock(mutex_);
    loaded_.emplace(keys[missing[i]], pipeline);
  });
  std::vector<VkPipeline> pipelines;
  pipelines.reserve(keys.size());
  for (const std::string& key : keys) pipelines.push_back(find(key));
  return pipelines;
}

}  // namespace roost::vulkan
