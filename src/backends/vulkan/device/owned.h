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
  /// For the call that creates it.
  Handle* place() { return &handle_; }

 private:
  VkDevice device_;
  Handle handle_ = VK_NULL_HANDLE;
};

}  // namespace roost::vulkan
