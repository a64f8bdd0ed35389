#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace roost {

class DeviceState;

/// A handle to a place where tensors live. Copies refer to the same device.
class Device {
 public:
  explicit Device(std::shared_ptr<DeviceState> state) : state_(std::move(state)) {}

  /// "cpu", "cuda:0", ...
  const std::string& name() const;
  /// Whether the host reads this device's memory with no transfer.
  bool unified() const;
  /// Waits for all the work that Roost has queued here.
  void synchronize() const;
  /// Running totals, such as bytes_to_device and kernels_compiled, and bytes_in_use.
  std::map<std::string, std::int64_t> stats() const;

  bool operator==(const Device&) const = default;

  /// Internal.
  DeviceState& state() const { return *state_; }

 private:
  std::shared_ptr<DeviceState> state_;
};

/// A CUDA stream of the caller's. A null handle is CUDA's default stream.
struct Stream {
  void* handle = nullptr;
};

/// Every device that can be used, the best first.
std::vector<Device> devices();

/// "auto", "cpu", "cuda" or "cuda:N". Raises an Error with the cause if it cannot be had.
Device device(std::string_view name = "auto");

}  // namespace roost
