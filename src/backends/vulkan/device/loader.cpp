#include "backends/vulkan/device/loader.h"

#include <dlfcn.h>

#include <algorithm>
#include <string>

#include "backends/gpu/load_once.h"
#include "backends/vulkan/device/validation.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

Entry<PFN_vkGetInstanceProcAddr> open_library() {
  constexpr const char* kName = "vkGetInstanceProcAddr";
  std::string cause;
  for (const char* file : {"libvulkan.so.1", "libvulkan.1.dylib", "libMoltenVK.dylib"}) {
    // It is never closed: the drivers' threads outlive us.
    void* library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    void* function = library != nullptr ? dlsym(library, kName) : nullptr;
    if (function != nullptr) return {reinterpret_cast<PFN_vkGetInstanceProcAddr>(function), kName};
    if (const char* error = dlerror(); error != nullptr && cause.empty()) cause = error;
  }
  fail("there is no Vulkan loader: {}", cause);
}

Loader load() {
  Loader loader{.vkGetInstanceProcAddr = open_library()};
  watch_for_forks();
  const auto available = list_of<VkExtensionProperties>([&](auto... list) {
    ROOST_VULKAN_ENTRY(loader, vkEnumerateInstanceExtensionProperties)(nullptr, list...);
  });
  std::vector<const char*> extensions;
  // Without this the loader hides drivers that are not fully conformant, such as MoltenVK.
  const bool portable = has_extension(available, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
  if (portable) extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
  const std::vector<const char*> layers = validation_layers(loader);
  if (!layers.empty()) extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);

  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .pEngineName = "Roost",
                                         .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
      .flags = portable ? VkFlags{VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR} : 0,
      .pApplicationInfo = &application,
      .enabledLayerCount = static_cast<std::uint32_t>(layers.size()),
      .ppEnabledLayerNames = layers.data(),
      .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data()};
  check(ROOST_VULKAN_ENTRY(loader, vkCreateInstance)(&info, nullptr, &loader.instance),
        "starting Vulkan");
#define ROOST_LOAD(name) loader.name = ROOST_VULKAN_ENTRY(loader, name);
  ROOST_VULKAN_FUNCTIONS(ROOST_LOAD)
  if (!layers.empty()) listen_to_layers(loader);
  return loader;
}

}  // namespace

PFN_vkVoidFunction Loader::address_of(const char* name) const {
  const PFN_vkVoidFunction function = vkGetInstanceProcAddr(instance, name);
  if (function != nullptr) return function;
  refuse_if_inherited();
  fail("the Vulkan loader has no function {}", name);
}

const Loader& vk() { return gpu::load_once<load>(); }

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::any_of(extensions.begin(), extensions.end(),
                     [&](const VkExtensionProperties& one) { return one.extensionName == name; });
}

}  // namespace roost::vulkan
