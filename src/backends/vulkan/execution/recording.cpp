#include "backends/vulkan/execution/recording.h"

#include <algorithm>
#include <limits>

#include "backends/vulkan/execution/hazards.h"
#include "tensor/fail.h"

namespace roost::vulkan {

Recording::Recording(Gpu& gpu, const gpu::BoundKernels& bound, const Launch& launch)
    : gpu_(gpu),
      shaders_(bound.kernels),
      arguments_(gpu, bound),
      descriptors_(gpu_.device()),
      pool_(gpu_.adapter(), gpu_.device()),
      commands_(pool_.allocate()) {
  make_descriptor();
  const std::vector<bool> barriers = find_barriers(bound, launch);
  begin_commands(commands_, VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT);
  for (std::size_t shader = 0; shader < shaders_.size(); ++shader) {
    if (barriers[shader]) order_shaders(commands_);
    dispatch(commands_, shader);
  }
  order_everything(commands_);
  vk().vkEndCommandBuffer.checked(commands_);
}

Recording::~Recording() {
  try {
    gpu_.timeline().wait(last_run_);
  } catch (const Error&) {
    // The device is lost, so no work is left.
  }
}

void Recording::make_descriptor() {
  constexpr VkDescriptorType kType = VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER_DYNAMIC;
  const VkDescriptorPoolSize size = {kType, 1};
  const VkDescriptorPoolCreateInfo pool = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                           .maxSets = 1,
                                           .poolSizeCount = 1,
                                           .pPoolSizes = &size};
  descriptors_.create(vk().vkCreateDescriptorPool, pool);
  VkDescriptorSetLayout layout = gpu_.pipelines().set_layout();
  const VkDescriptorSetAllocateInfo set = {.sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
                                           .descriptorPool = descriptors_.get(),
                                           .descriptorSetCount = 1,
                                           .pSetLayouts = &layout};
  vk().vkAllocateDescriptorSets.checked(gpu_.device(), &set, &set_);
  const VkDescriptorBufferInfo table = arguments_.binding();
  const VkWriteDescriptorSet write = {.sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                      .dstSet = set_,
                                      .descriptorCount = 1,
                                      .descriptorType = kType,
                                      .pBufferInfo = &table};
  vk().vkUpdateDescriptorSets(gpu_.device(), 1, &write, 0, nullptr);
}

void Recording::dispatch(VkCommandBuffer commands, std::size_t shader) const {
  const Arguments::Entry& entry = arguments_.entry(shader);
  vk().vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                         static_cast<const Pipeline&>(*shaders_[shader].binary).handle.get());
  vk().vkCmdBindDescriptorSets(commands, VK_PIPELINE_BIND_POINT_COMPUTE, gpu_.pipelines().layout(),
                               0, 1, &set_, 1, &entry.offset);
  if (entry.grid_offset) {
    vk().vkCmdDispatchIndirect(commands, arguments_.binding().buffer, *entry.grid_offset);
  } else {
    vk().vkCmdDispatch(commands, entry.grid.x, entry.grid.y, entry.grid.z);
  }
}

void Recording::submit(VkCommandBuffer commands, const Launch& launch) {
  arguments_.update(launch);
  last_run_ = gpu_.timeline().submit(commands);
}

void Recording::run(const Launch& launch) {
  gpu_.counters().graphs_replayed += last_run_ != 0 ? 1 : 0;
  gpu_.counters().kernels_launched += std::ssize(shaders_);
  submit(commands_, launch);
}

std::vector<double> Recording::time(const Launch& launch) {
  if (gpu_.adapter().timestamp_bits == 0) return {};
  const int runs = gpu_.adapter().is_software() ? 1 : 5;
  const auto count = static_cast<std::uint32_t>(shaders_.size() + 1);
  Owned<VkQueryPool, &Loader::vkDestroyQueryPool> queries(gpu_.device());
  const VkQueryPoolCreateInfo info = {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                                      .queryType = VK_QUERY_TYPE_TIMESTAMP,
                                      .queryCount = count};
  queries.create(vk().vkCreateQueryPool, info);
  CommandPool pool(gpu_.adapter(), gpu_.device());
  VkCommandBuffer commands = pool.allocate();
  begin_commands(commands, 0);
  vk().vkCmdResetQueryPool(commands, queries.get(), 0, count);
  for (std::uint32_t stamp = 0; stamp < count; ++stamp) {
    order_shaders(commands);
    vk().vkCmdWriteTimestamp(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, queries.get(), stamp);
    if (stamp < shaders_.size()) dispatch(commands, stamp);
  }
  order_everything(commands);
  vk().vkEndCommandBuffer.checked(commands);

  const double tick = gpu_.adapter().properties.limits.timestampPeriod * 1e-9;
  // The counter wraps.
  const std::uint64_t valid = ~std::uint64_t{0} >> (64 - gpu_.adapter().timestamp_bits);
  std::vector<double> seconds(shaders_.size(), std::numeric_limits<double>::infinity());
  std::vector<std::uint64_t> stamps(count);
  for (int run = 0; run < runs; ++run) {
    submit(commands, launch);
    gpu_.timeline().wait(last_run_);
    vk().vkGetQueryPoolResults.checked(gpu_.device(), queries.get(), 0, count,
                                       count * sizeof(stamps[0]), stamps.data(), sizeof(stamps[0]),
                                       VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT);
    for (std::size_t i = 0; i < seconds.size(); ++i) {
      seconds[i] =
          std::min(seconds[i], static_cast<double>((stamps[i + 1] - stamps[i]) & valid) * tick);
    }
  }
  return seconds;
}

}  // namespace roost::vulkan
