#include "backends/vulkan/device/loader.h"

#include <algorithm>
#include <atomic>
#include <mutex>
#include <utility>
#include <variant>

#include "backends/vulkan/device/system.h"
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

std::string describe(VkResult result) {
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "the device is out of memory";
    case VK_ERROR_INITIALIZATION_FAILED: return "the driver did not start";
    case VK_ERROR_DEVICE_LOST: return "the device was lost";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "no Vulkan driver is installed";
    default: return fmt::format("VkResult {}", static_cast<int>(result));
  }
}

template <class Function>
Function require(const Loader& loader, const char* name) {
  const PFN_vkVoidFunction function = loader.find(loader.instance, name);
  if (function == nullptr) fail("the Vulkan loader has no function {}", name);
  return reinterpret_cast<Function>(function);
}
#define ROOST_REQUIRE(name) require<PFN_##name>(loader, #name)

bool has_validation_layer(const Loader& loader) {
  const auto layers = list_of<VkLayerProperties>(ROOST_REQUIRE(vkEnumerateInstanceLayerProperties));
  return std::any_of(layers.begin(), layers.end(), [](const VkLayerProperties& layer) {
    return std::string_view(layer.layerName) == kValidationLayer;
  });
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
  check(ROOST_REQUIRE(vkCreateDebugUtilsMessengerEXT)(loader.instance, &info, nullptr, &messenger),
        "vkCreateDebugUtilsMessengerEXT");
  validation().running = true;
}

Loader load() {
  Loader loader{.find = reinterpret_cast<PFN_vkGetInstanceProcAddr>(open_loader())};
  const auto available = list_of<VkExtensionProperties>([&](auto... list) {
    ROOST_REQUIRE(vkEnumerateInstanceExtensionProperties)(nullptr, list...);
  });
  std::vector<const char*> extensions;
  // Without this the loader hides drivers that are not fully conformant, such as MoltenVK.
  const bool portable = has_extension(available, VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
  if (portable) extensions.push_back(VK_KHR_PORTABILITY_ENUMERATION_EXTENSION_NAME);
  const bool validates = validation().requested && has_validation_layer(loader);
  if (validates) extensions.push_back(VK_EXT_DEBUG_UTILS_EXTENSION_NAME);

  const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                         .pEngineName = "Roost",
                                         .apiVersion = VK_API_VERSION_1_2};
  const VkInstanceCreateInfo info = {
      .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
      .flags = portable ? VkFlags{VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR} : 0,
      .pApplicationInfo = &application,
      .enabledLayerCount = validates ? 1U : 0U,
      .ppEnabledLayerNames = &kValidationLayer,
      .enabledExtensionCount = static_cast<std::uint32_t>(extensions.size()),
      .ppEnabledExtensionNames = extensions.data()};
  check(ROOST_REQUIRE(vkCreateInstance)(&info, nullptr, &loader.instance), "starting Vulkan");
#define ROOST_LOAD(name) loader.name = ROOST_REQUIRE(name);
  ROOST_VULKAN_FUNCTIONS(ROOST_LOAD)
  if (validates) listen_to_layers(loader);
  return loader;
}

}  // namespace

const Loader& vk() {
  // A failure is kept too, so that asking again is quick.
  using Outcome = std::variant<Loader, Error>;
  static const Outcome* const outcome = [] {
    try {
      return new Outcome(load());
    } catch (const Error& error) {
      return new Outcome(error);
    }
  }();
  if (const Error* error = std::get_if<Error>(outcome)) throw Error(*error);
  return std::get<Loader>(*outcome);
}

void check(VkResult result, std::string_view call) {
  if (result != VK_SUCCESS) fail("{} failed: {}", call, describe(result));
}

bool has_extension(const std::vector<VkExtensionProperties>& extensions, std::string_view name) {
  return std::any_of(extensions.begin(), extensions.end(),
                     [&](const VkExtensionProperties& one) { return one.extensionName == name; });
}

void testing::request_validation() { validation().requested = true; }

std::vector<std::string> testing::take_validation_messages() {
  if (!validation().running) fail("the Vulkan validation layers are not installed, or not on");
  const std::lock_guard lock(validation().mutex);
  return std::exchange(validation().messages, {});
}

}  // namespace roost::vulkan
