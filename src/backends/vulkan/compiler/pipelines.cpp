#include "backends/vulkan/compiler/pipelines.h"

#include <cstring>

#include "backends/gpu/disk_cache.h"
#include "backends/vulkan/compiler/glsl.h"

namespace roost::vulkan {
namespace {

std::vector<std::uint32_t> spirv_of(const std::string& key, const std::string& source) {
  const std::string bytes = gpu::cached(key + ".spv", [&] { return compile_glsl(source); });
  std::vector<std::uint32_t> words(bytes.size() / sizeof(std::uint32_t));
  std::memcpy(words.data(), bytes.data(), words.size() * sizeof(std::uint32_t));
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
  vk().vkCreateDescriptorSetLayout.checked(device, &set, nullptr, &set_layout_);
  const VkPipelineLayoutCreateInfo layout = {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             .setLayoutCount = 1,
                                             .pSetLayouts = &set_layout_};
  vk().vkCreatePipelineLayout.checked(device, &layout, nullptr, &layout_);
}

// Each pipeline has a driver's cache to itself, so that processes never need to merge theirs.
gpu::BinaryPtr Pipelines::create(const std::string& key, const std::string& source) const {
  const std::vector<std::uint32_t> words = spirv_of(key, source);
  const VkShaderModuleCreateInfo code = {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                         .codeSize = words.size() * sizeof(words[0]),
                                         .pCode = words.data()};
  Owned<VkShaderModule, &Loader::vkDestroyShaderModule> module(device_);
  module.create(vk().vkCreateShaderModule, code);

  const std::string name = gpu::digest(key + adapter_.target.name) + ".pipeline";
  std::string binary = gpu::read_cached(name).value_or("");
  const VkPipelineCacheCreateInfo stored = {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                            .initialDataSize = binary.size(),
                                            .pInitialData = binary.data()};
  Owned<VkPipelineCache, &Loader::vkDestroyPipelineCache> cache(device_);
  cache.create(vk().vkCreatePipelineCache, stored);

  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT subgroup = {
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT,
      .requiredSubgroupSize = static_cast<std::uint32_t>(adapter_.target.warp)};
  VkComputePipelineCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main"},
      .layout = layout_};
  if (adapter_.pins_subgroup) info.stage.pNext = &subgroup;
  if (adapter_.target.spirv.full_subgroups) {
    info.stage.flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT;
  }
  auto pipeline = std::make_shared<Pipeline>(device_);
  VkPipeline handle = VK_NULL_HANDLE;
  vk().vkCreateComputePipelines.checked(device_, cache.get(), 1, &info, nullptr, &handle);
  pipeline->handle.adopt(handle);

  if (binary.empty()) {
    std::size_t size = 0;
    vk().vkGetPipelineCacheData.checked(device_, cache.get(), &size, nullptr);
    binary.resize(size);
    vk().vkGetPipelineCacheData.checked(device_, cache.get(), &size, binary.data());
    gpu::write_cached(name, binary);
  }
  return pipeline;
}

}  // namespace roost::vulkan
