#include "backends/vulkan/device/validation.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>

#include "backends/vulkan/devices.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

constexpr const char* kValidationLayer = "VK_LAYER_KHRONOS_validation";

struct Validation {
  std::atomic<bool> requested = false;
  std::atomic<bool> running = false;
  std::mutex mutex;
  std::vector<std::string> messages;
};

Validation& validation() {
  static auto* const state = new Validation;
  return *state;
}

VKAPI_ATTR VkBool32 VKAPI_CALL keep_message(VkDebugUtilsMessageSeverityFlagBitsEXT /*severity*/,
                                            VkDebugUtilsMessageTypeFlagsEXT /*type*/,
                                            const VkDebugUtilsMessengerCallbackDataEXT* data,
                                            void* /*user*/) {
  const std::lock_guard lock(validation().mutex);
  validation().messages.emplace_back(data->pMessage);
  return VK_FALSE;
}

}  // namespace

std::vector<const char*> validation_layers(const Loader& loader) {
  if (!validation().requested) return {};
  const auto layers =
      list_of<VkLayerProperties>(ROOST_VULKAN_ENTRY(loader, vkEnumerateInstanceLayerProperties));
  const bool is_installed = std::any_of(layers.begin(), layers.end(), [](const auto& layer) {
    return std::string_view(layer.layerName) == kValidationLayer;
  });
  if (!is_installed) return {};
  return {kValidationLayer};
}

void listen_to_layers(const Loader& loader) {
  const VkDebugUtilsMessengerCreateInfoEXT info = {
      .sType = VK_STRUCTURE_TYPE_DEBUG_UTILS_MESSENGER_CREATE_INFO_EXT,
      .messageSeverity = VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT |
                         VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
      .messageType = VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT |
                     VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
      .pfnUserCallback = keep_message};
  VkDebugUtilsMessengerEXT messenger = VK_NULL_HANDLE;
  ROOST_VULKAN_ENTRY(loader, vkCreateDebugUtilsMessengerEXT)
      .checked(loader.instance, &info, nullptr, &messenger);
  validation().running = true;
}

void testing::request_validation() { validation().requested = true; }

std::vector<std::string> testing::take_validation_messages() {
  if (!validation().running) fail("the Vulkan validation layers are not installed, or not on");
  const std::lock_guard lock(validation().mutex);
  return std::exchange(validation().messages, {});
}

}  // namespace roost::vulkan
