#include "backends/vulkan/device/adapter.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backends/gpu/disk_cache.h"
#include "backends/vulkan/device/cooperative_matrices.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

using Extensions = std::vector<VkExtensionProperties>;

// Its header counts it as provisional. A device that has it must have it enabled.
constexpr const char* kPortabilitySubset = "VK_KHR_portability_subset";

template <class Struct>
Struct properties_of(const Adapter& adapter, VkStructureType type) {
  Struct part = {.sType = type};
  VkPhysicalDeviceProperties2 all = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2, &part};
  vk().vkGetPhysicalDeviceProperties2(adapter.handle, &all);
  return part;
}

// The features that Roost asks about, and then asks for. They point at each other.
struct Features {
  Features() = default;
  Features(const Features&) = delete;
  Features& operator=(const Features&) = delete;

  VkPhysicalDeviceSubgroupSizeControlFeaturesEXT sizes = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES_EXT};
  VkPhysicalDeviceShaderIntegerDotProductFeaturesKHR dots = {
      VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES_KHR};
  VkPhysicalDeviceVulkan12Features v12 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceVulkan11Features v11 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES,
                                          &v12};
  VkPhysicalDeviceFeatures2 v10 = {VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2, &v11};
};

std::string what_it_lacks(const Adapter& adapter, const Features& has) {
  const VkPhysicalDeviceLimits& limits = adapter.properties.limits;
  if (!has.v12.bufferDeviceAddress) return "buffer device addresses";
  if (!has.v12.timelineSemaphore) return "timeline semaphores";
  if (!has.v10.features.shaderInt64) return "64-bit integers";
  if (!has.v11.storageBuffer16BitAccess || !has.v12.storageBuffer8BitAccess) {
    return "8-bit and 16-bit storage";
  }
  if (adapter.target.most_threads < kUsualThreads) return "workgroups of 256 threads";
  if (limits.maxComputeSharedMemorySize < kLeastSharedBytes) return "32 KiB of shared memory";
  return {};
}

void choose_subgroup(Adapter& adapter, const Extensions& extensions, const Features& has) {
  constexpr VkFlags kNeeded = VK_SUBGROUP_FEATURE_BASIC_BIT | VK_SUBGROUP_FEATURE_SHUFFLE_BIT;
  const auto subgroups = properties_of<VkPhysicalDeviceSubgroupProperties>(
      adapter, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES);
  if ((subgroups.supportedOperations & kNeeded) != kNeeded || subgroups.subgroupSize > 64) return;
  std::uint32_t size = subgroups.subgroupSize;
  if (has_extension(extensions, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) {
    const auto range = properties_of<VkPhysicalDeviceSubgroupSizeControlPropertiesEXT>(
        adapter, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT);
    const bool controls = has.sizes.subgroupSizeControl && has.sizes.computeFullSubgroups;
    if (range.minSubgroupSize != range.maxSubgroupSize) {
      if (!controls || (range.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0)
        return;
      size = std::clamp(32U, range.minSubgroupSize, range.maxSubgroupSize);
      adapter.pins_subgroup = true;
      adapter.target.most_threads = static_cast<int>(std::min<std::uint64_t>(
          adapter.target.most_threads, std::uint64_t{size} * range.maxComputeWorkgroupSubgroups));
    }
    adapter.target.spirv.full_subgroups = controls;
    if (controls) adapter.extensions.push_back(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME);
  }
  adapter.target.warp = static_cast<int>(size);
}

// Shaders set a mode for one width of float alone, which not every device allows.
void choose_float_modes(Adapter& adapter, const Features& has) {
  const auto floats = properties_of<VkPhysicalDeviceFloatControlsProperties>(
      adapter, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FLOAT_CONTROLS_PROPERTIES);
  Target& target = adapter.target;
  target.spirv.keeps_subnormals =
      floats.shaderDenormPreserveFloat32 &&
      floats.denormBehaviorIndependence != VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_NONE;
  target.spirv.rounds_float16 =
      has.v12.shaderFloat16 && floats.shaderRoundingModeRTEFloat16 &&
      floats.shaderDenormPreserveFloat16 &&
      floats.roundingModeIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL &&
      floats.denormBehaviorIndependence == VK_SHADER_FLOAT_CONTROLS_INDEPENDENCE_ALL;
  target.spirv.special_value_widths =
      (target.spirv.rounds_float16 && floats.shaderSignedZeroInfNanPreserveFloat16 ? 16U : 0U) |
      (floats.shaderSignedZeroInfNanPreserveFloat32 ? 32U : 0U) |
      (target.float64 && floats.shaderSignedZeroInfNanPreserveFloat64 ? 64U : 0U);
}

int count_cores(const Adapter& adapter, const Extensions& extensions) {
  if (has_extension(extensions, VK_NV_SHADER_SM_BUILTINS_EXTENSION_NAME)) {
    return static_cast<int>(
        properties_of<VkPhysicalDeviceShaderSMBuiltinsPropertiesNV>(
            adapter, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_SM_BUILTINS_PROPERTIES_NV)
            .shaderSMCount);
  }
  if (has_extension(extensions, VK_AMD_SHADER_CORE_PROPERTIES_2_EXTENSION_NAME)) {
    return static_cast<int>(
        properties_of<VkPhysicalDeviceShaderCoreProperties2AMD>(
            adapter, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_CORE_PROPERTIES_2_AMD)
            .activeComputeUnitCount);
  }
  if (adapter.is_software()) return 4;
  return adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 32 : 16;
}

bool choose_queue(Adapter& adapter) {
  const auto families = list_of<VkQueueFamilyProperties>([&](auto... list) {
    vk().vkGetPhysicalDeviceQueueFamilyProperties(adapter.handle, list...);
  });
  const auto family = std::find_if(families.begin(), families.end(), [](const auto& one) {
    return (one.queueFlags & VK_QUEUE_COMPUTE_BIT) != 0;
  });
  if (family == families.end()) return false;
  adapter.queue_family = family - families.begin();
  adapter.timestamp_bits = family->timestampValidBits;
  return true;
}

void study(Adapter& adapter) {
  VkPhysicalDevice handle = adapter.handle;
  const VkPhysicalDeviceProperties& properties = adapter.properties;
  vk().vkGetPhysicalDeviceProperties(handle, &adapter.properties);
  vk().vkGetPhysicalDeviceMemoryProperties(handle, &adapter.memory);
  if (properties.apiVersion < VK_API_VERSION_1_2 || !choose_queue(adapter)) {
    adapter.lacks = "Vulkan 1.2 with a compute queue";
    return;
  }
  const auto extensions = list_of<VkExtensionProperties>([&](auto... list) {
    vk().vkEnumerateDeviceExtensionProperties.checked(handle, nullptr, list...);
  });
  if (has_extension(extensions, kPortabilitySubset)) {
    adapter.extensions.push_back(kPortabilitySubset);
  }
  Features has;
  if (has_extension(extensions, VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME)) {
    has.v12.pNext = &has.sizes;
  }
  if (has_extension(extensions, VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) {
    has.dots.pNext = std::exchange(has.v12.pNext, &has.dots);
  }
  vk().vkGetPhysicalDeviceFeatures2(handle, &has.v10);
  const VkPhysicalDeviceLimits& limits = properties.limits;
  const std::string_view uuid(reinterpret_cast<const char*>(properties.pipelineCacheUUID),
                              VK_UUID_SIZE);
  adapter.target = {
      .name = gpu::digest(fmt::format("{} {} {} {}", properties.vendorID, properties.deviceID,
                                      properties.driverVersion, uuid)),
      .float64 = has.v10.features.shaderFloat64 == VK_TRUE,
      // GLSL has them for float32 alone.
      .float64_functions = false,
      .int64_atomics = has.v12.shaderBufferInt64Atomics == VK_TRUE,
      // Both drivers that were tried miscompile them.
      .wide_indices = false,
      .tracks_extremes = false,
      .mends_filler = false,
      .warp = 1,
      .most_threads = static_cast<int>(std::bit_floor(std::min(
          {limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 1024U}))),
      .shared_bytes = static_cast<int>(limits.maxComputeSharedMemorySize),
      .most_blocks = limits.maxComputeWorkGroupCount[0],
      .cores = count_cores(adapter, extensions),
      // Vulkan does not tell. These are the H100's, on which the shaders' costs were fitted.
      .rates = {.mma = 1100, .fetch = 36, .store = 24},
      .is_software = adapter.is_software()};
  adapter.target.spirv.integer_dot = has.dots.shaderIntegerDotProduct == VK_TRUE;
  choose_float_modes(adapter, has);
  choose_subgroup(adapter, extensions, has);
  if (adapter.target.warp >= 16 && has.v12.shaderFloat16 && has.v12.vulkanMemoryModel &&
      has.v12.vulkanMemoryModelDeviceScope) {
    adapter.use_matrices(find_matrices(handle, extensions));
  }
  adapter.largest_allocation =
      properties_of<VkPhysicalDeviceMaintenance3Properties>(
          adapter, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES)
          .maxMemoryAllocationSize;
  adapter.unified =
      (adapter.is_software() || properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU) &&
      adapter.memory_type(VK_MEMORY_PROPERTY_HOST_COHERENT_BIT |
                          VK_MEMORY_PROPERTY_HOST_CACHED_BIT);
  adapter.lacks = what_it_lacks(adapter, has);
}

int rank_of(const Adapter& adapter) {
  if (!adapter.lacks.empty()) return 3;
  if (adapter.is_software()) return 2;
  return adapter.properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU ? 0 : 1;
}

}  // namespace

void Adapter::use_matrices(Matrices matrices) {
  target.spirv.matrices = matrices;
  target.mma.clear();
  if (matrices != Matrices::none) target.mma.push_back({DType::float16, 16, 16, 16});
}

std::optional<std::uint32_t> Adapter::memory_type(VkMemoryPropertyFlags wanted,
                                                  std::uint32_t allowed) const {
  for (std::uint32_t type = 0; type < memory.memoryTypeCount; ++type) {
    if ((allowed >> type & 1U) != 0 &&
        (memory.memoryTypes[type].propertyFlags & wanted) == wanted) {
      return type;
    }
  }
  return std::nullopt;
}

std::vector<Adapter> find_adapters() {
  const auto handles = list_of<VkPhysicalDevice>(
      [](auto... list) { vk().vkEnumeratePhysicalDevices.checked(vk().instance, list...); });
  std::vector<Adapter> adapters;
  for (VkPhysicalDevice handle : handles) {
    Adapter& adapter = adapters.emplace_back(Adapter{.handle = handle});
    try {
      study(adapter);
    } catch (const Error& error) {
      // One that cannot be asked must not hide the others.
      adapter.lacks = fmt::format("a driver that answers: {}", error.what());
    }
  }
  std::stable_sort(adapters.begin(), adapters.end(),
                   [](const Adapter& a, const Adapter& b) { return rank_of(a) < rank_of(b); });
  return adapters;
}

VkDevice create_device(const Adapter& adapter) {
  const Target& target = adapter.target;
  Features wants;
  wants.v10.features.shaderInt64 = wants.v11.storageBuffer16BitAccess = VK_TRUE;
  wants.v12.storageBuffer8BitAccess = VK_TRUE;
  wants.v12.bufferDeviceAddress = wants.v12.timelineSemaphore = VK_TRUE;
  wants.v10.features.shaderFloat64 = target.float64;
  wants.v12.shaderFloat16 = target.spirv.rounds_float16;
  wants.v12.shaderBufferInt64Atomics = target.int64_atomics;
  if (target.spirv.full_subgroups) {
    wants.sizes.subgroupSizeControl = wants.sizes.computeFullSubgroups = VK_TRUE;
    wants.v12.pNext = &wants.sizes;
  }
  std::vector<const char*> extensions = adapter.extensions;
  if (target.spirv.integer_dot) {
    extensions.push_back(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    wants.dots.shaderIntegerDotProduct = VK_TRUE;
    wants.dots.pNext = std::exchange(wants.v12.pNext, &wants.dots);
  }
  std::optional<MatrixExtension> matrices = extension_for(target.spirv.matrices);
  if (matrices) {
    extensions.push_back(matrices->name);
    matrices->features.pNext = std::exchange(wants.v12.pNext, &matrices->features);
    wants.v12.shaderFloat16 = VK_TRUE;
    wants.v12.vulkanMemoryModel = wants.v12.vulkanMemoryModelDeviceScope = VK_TRUE;
  }

  const float priority = 1;
  const VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                         .queueFamilyIndex = adapter.queue_family,
                                         .queueCount = 1,
                                         .pQueuePriorities = &priority};
  const VkDeviceCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
      .pNext = &wants.v10,
      .queueCreateInfoCount = 1,
      .pQueueCreateInfos = &queue,
      .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data()};
  VkDevice device = VK_NULL_HANDLE;
  vk().vkCreateDevice.checked(adapter.handle, &info, nullptr, &device);
  return device;
}

}  // namespace roost::vulkan
