// The Vulkan devices of this machine, the best first. Users of this header need no Vulkan header.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "tensor/device_state.h"

namespace roost::vulkan {

/// How many devices, from the first, are GPUs that can be used. Software ones come after them.
int hardware_count();

/// Whether there is a loader, and a device node that may be a GPU's. It starts no driver.
bool seems_available();

/// Every call with one ordinal gives the same object. Raises an Error with the cause if Vulkan or
/// that device cannot be had.
std::shared_ptr<DeviceState> open_device(int ordinal);

namespace testing {

/// How a device is to differ from the first one, so that one machine reaches every path.
struct Variant {
  /// Its memory is not unified.
  bool staged = false;
  /// It has the least that Roost accepts: no float64, 64-bit atomics, subgroups or matrices. It
  /// also allows few allocations, and keeps few idle pipelines.
  bool modest = false;
  /// Plain code stands in for cooperative matrices.
  bool emulated_matrices = false;
};

/// Adds the variant to the end of the devices, and gives its name.
std::string add_device(const Variant& variant);

/// Turns the validation layers on, where they are installed. Call it before the first use.
void request_validation();
/// What the layers have said since the last call. Raises an Error if they are not on.
std::vector<std::string> take_validation_messages();

}  // namespace testing
}  // namespace roost::vulkan
