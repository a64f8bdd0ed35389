#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <type_traits>

#include "backends/gpu/exit_guard.h"

namespace roost::vulkan {

/// Raises an Error with the cause unless the call succeeded.
void check(VkResult result, std::string_view call);

/// From now on, the child of a fork is kept away from the driver, whose threads it lacks.
void watch_for_forks();
/// The child then also skips the exit handlers that exist now: NVIDIA's would hang the parent's
/// GPU.
void shield_parent_from_exit();
bool is_inherited();
/// Raises an Error in such a child. Call it before taking a lock that the parent may have held.
void refuse_if_inherited();

template <class Function>
struct Entry;

/// A function of the loader. While the process exits, and in the child of a fork, it never reaches
/// the driver: it does nothing, and answers as a lost device does.
template <class Result, class... Args>
struct Entry<Result(VKAPI_PTR*)(Args...)> {
  Result(VKAPI_PTR* function)(Args...) = nullptr;
  const char* name = nullptr;

  Result operator()(Args... args) const {
    const gpu::ExitGuard guard(std::nothrow);
    if (guard.is_held() && !is_inherited()) return function(args...);
    if constexpr (std::is_same_v<Result, VkResult>) {
      return VK_ERROR_DEVICE_LOST;
    } else {
      return Result();
    }
  }

  /// For one that gives a VkResult: raises an Error unless it succeeds.
  void checked(Args... args) const { check((*this)(args...), name); }
};

}  // namespace roost::vulkan
