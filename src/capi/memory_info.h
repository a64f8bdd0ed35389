#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "roost/device.h"

namespace roost::capi {

enum class DeviceType : int { cpu, gpu };
enum class DeviceMemory : int { own = 0, host_accessible = 5 };

/// OrtMemoryInfo: where memory lies. Pinned memory counts as the CPU's.
struct MemoryInfo {
  std::string name = "Cpu";
  int id = 0;
  DeviceType device_type = DeviceType::cpu;
  DeviceMemory device_memory = DeviceMemory::own;
  std::uint32_t vendor = 0;
  /// OrtAllocatorType and OrtMemType, which are only handed back.
  int allocator_type = 0;
  int memory_type = 0;

  static std::unique_ptr<MemoryInfo> named(std::string_view name, int allocator_type, int id,
                                           int memory_type);
  static std::unique_ptr<MemoryInfo> on_cpu(int allocator_type, int memory_type);
  static std::unique_ptr<MemoryInfo> on_device(std::string_view name, DeviceType type,
                                               std::uint32_t vendor, int id, DeviceMemory memory,
                                               std::size_t alignment, int allocator_type);
  /// The CPU's, unless the device is CUDA's: no other's memory has an address to give.
  static MemoryInfo of(const Device& device);

  bool is_cuda() const;
  /// Opens it.
  Device device() const;
  void get_device_type(DeviceType& type) const { type = device_type; }
  /// 0 if they are equal, and else -1.
  int compare(const MemoryInfo& other) const { return *this == other ? 0 : -1; }

  auto operator<=>(const MemoryInfo&) const = default;
};

}  // namespace roost::capi
