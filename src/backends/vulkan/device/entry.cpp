#include "backends/vulkan/device/entry.h"

#include <pthread.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <string>

#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

std::atomic<bool> inherited = false;

std::string describe(VkResult result) {
  if (!gpu::ExitGuard(std::nothrow).is_held()) return "the process is exiting";
  switch (result) {
    case VK_ERROR_OUT_OF_HOST_MEMORY: return "the host is out of memory";
    case VK_ERROR_OUT_OF_DEVICE_MEMORY: return "the device is out of memory";
    case VK_ERROR_INITIALIZATION_FAILED: return "the driver did not start";
    case VK_ERROR_DEVICE_LOST: return "the device was lost";
    case VK_ERROR_INCOMPATIBLE_DRIVER: return "no Vulkan driver is installed";
    default: return fmt::format("VkResult {}", static_cast<int>(result));
  }
}

}  // namespace

void check(VkResult result, std::string_view call) {
  if (result == VK_SUCCESS) return;
  refuse_if_inherited();
  fail("{} failed: {}", call, describe(result));
}

void watch_for_forks() {
  pthread_atfork(nullptr, nullptr, [] { inherited = true; });
}

void shield_parent_from_exit() {
  on_exit(
      [](int status, void* /*argument*/) {
        if (!inherited) return;
        static_cast<void>(std::fflush(nullptr));
        std::_Exit(status);
      },
      nullptr);
}

bool is_inherited() { return inherited; }

void refuse_if_inherited() {
  if (!inherited) return;
  fail(
      "Vulkan was started before this process was forked, and cannot be used in the child; fork "
      "before using a GPU, or start the process with \"spawn\"");
}

}  // namespace roost::vulkan
