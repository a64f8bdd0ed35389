#pragma once

#include "backends/vulkan/device/loader.h"

namespace roost::vulkan {

/// A handle of a device, which the loader's function `destroy` ends.
template <class Handle, auto Loader::*destroy>
class Owned {
 public:
  explicit Owned(VkDevice device) : device_(device) {}
  Owned(const Owned&) = delete;
  Owned& operator=(const Owned&) = delete;
  ~Owned() { (vk().*destroy)(device_, handle_, nullptr); }

  Handle get() const { return handle_; }

  /// Calls a function such as vkCreateBuffer, which may leave its output undefined if it fails.
  template <class Function, class Info>
  VkResult try_create(const Entry<Function>& function, const Info& info) {
    Handle handle = VK_NULL_HANDLE;
    const VkResult result = function(device_, &info, nullptr, &handle);
    if (result == VK_SUCCESS) adopt(handle);
    return result;
  }
  template <class Function, class Info>
  void create(const Entry<Function>& function, const Info& info) {
    check(try_create(function, info), function.name);
  }
  void adopt(Handle handle) { handle_ = handle; }

 private:
  VkDevice device_;
  Handle handle_ = VK_NULL_HANDLE;
};

}  // namespace roost::vulkan
