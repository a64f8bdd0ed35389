#include "capi/memory_info.h"

#include "capi/status.h"

namespace roost::capi {
namespace {

constexpr std::uint32_t kNvidia = 0x10de;
constexpr std::string_view kCudaPrefix = "cuda:";

}  // namespace

std::unique_ptr<MemoryInfo> MemoryInfo::named(std::string_view name, int allocator_type, int id,
                                              int memory_type) {
  const bool is_cpu = name == "Cpu";
  const bool is_pinned = name == "CudaPinned";
  if (!is_cpu && !is_pinned && name != "Cuda") {
    refuse_argument(R"(the memory is "{}", but Roost has "Cpu", "Cuda" and "CudaPinned")", name);
  }
  auto info =
      on_device(name, name == "Cuda" ? DeviceType::gpu : DeviceType::cpu, is_cpu ? 0 : kNvidia, id,
                is_pinned ? DeviceMemory::host_accessible : DeviceMemory::own, 0, allocator_type);
  info->memory_type = memory_type;
  return info;
}

std::unique_ptr<MemoryInfo> MemoryInfo::on_cpu(int allocator_type, int memory_type) {
  return named("Cpu", allocator_type, 0, memory_type);
}

std::unique_ptr<MemoryInfo> MemoryInfo::on_device(std::string_view name, DeviceType type,
                                                  std::uint32_t vendor, int id, DeviceMemory memory,
                                                  std::size_t /*alignment*/, int allocator_type) {
  if (type != DeviceType::cpu && (type != DeviceType::gpu || vendor != kNvidia)) {
    refuse_argument("memory \"{}\" is neither the CPU's nor an NVIDIA GPU's", name);
  }
  return std::make_unique<MemoryInfo>(MemoryInfo{.name = std::string(name),
                                                 .id = id,
                                                 .device_type = type,
                                                 .device_memory = memory,
                                                 .vendor = vendor,
                                                 .allocator_type = allocator_type});
}

MemoryInfo MemoryInfo::of(const Device& device) {
  const std::string& name = device.name();
  if (!name.starts_with(kCudaPrefix)) return {};
  return *named("Cuda", 0, std::stoi(name.substr(kCudaPrefix.size())), 0);
}

bool MemoryInfo::is_cuda() const {
  return device_type == DeviceType::gpu && device_memory == DeviceMemory::own;
}

Device MemoryInfo::device() const {
  return is_cuda() ? roost::device(fmt::format("{}{}", kCudaPrefix, id)) : roost::device("cpu");
}

}  // namespace roost::capi
