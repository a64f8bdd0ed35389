#include "backends/vulkan/device/system.h"

#include <dlfcn.h>

#include <array>
#include <filesystem>

#include "tensor/fail.h"

namespace roost::vulkan {

#ifdef __APPLE__
constexpr std::array kLoaders = {"libvulkan.1.dylib", "libMoltenVK.dylib"};
#else
constexpr std::array kLoaders = {"libvulkan.so.1"};
#endif

void* open_loader() {
  for (const char* name : kLoaders) {
    // It is never closed: the drivers' threads outlive us.
    if (void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL)) {
      if (void* entry = dlsym(library, "vkGetInstanceProcAddr")) return entry;
    }
  }
  fail("there is no Vulkan loader: {}", dlerror());
}

bool may_have_gpu() {
#ifdef __linux__
  std::error_code ignored;
  for (const char* node : {"/dev/dri", "/dev/nvidiactl", "/dev/dxg", "/dev/mali0"}) {
    if (std::filesystem::exists(node, ignored)) return true;
  }
  return false;
#else
  return true;
#endif
}

}  // namespace roost::vulkan
