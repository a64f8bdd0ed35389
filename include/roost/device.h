#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace roost {

class Cache;
class DeviceState;

/// A handle to a place where tensors live. Copies refer to the same device.
class Device {
 public:
  explicit Device(std::shared_ptr<DeviceState> state) : state_(std::move(state)) {}

  /// "cpu", "cuda:0", "vulkan:0", ...
  const std::string& name() const;
  /// Whether the host reads this device's memory with no transfer.
  bool unified() const;
  /// Waits for all the work that Roost has queued here.
  void synchronize() const;
  /// Running totals, such as bytes_to_device and kernels_compiled, and the present
  /// bytes_in_use and bytes_held; the second also counts idle memory.
  std::map<std::string, std::int64_t> stats() const;

  /// Tensors that stay here under a name. Declared in roost/cache.h.
  Cache& cache() const;

  /// A bound on bytes_held; at first there is none. Idle memory is given up to keep to it, and
  /// an allocation that still does not fit raises an Error, as does a limit below bytes_in_use.
  std::optional<std::size_t> memory_limit() const;
  void set_memory_limit(std::optional<std::size_t> bytes) const;
  /// Gives back idle memory: pooled blocks, and weights that no Session holds.
  void trim() const;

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

/// "auto", "cpu", "cuda", "cuda:N", "vulkan" or "vulkan:N". Raises an Error with the cause if it
/// cannot be had.
Device device(std::string_view name = "auto");

}  // namespace roost
