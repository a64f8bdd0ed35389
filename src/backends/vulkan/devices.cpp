#include "backends/vulkan/devices.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>
#include <map>

#include "backends/vulkan/device/gpu.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

// A modest variant meets these bounds in any test, where a real device takes a large model.
constexpr std::uint32_t kFewAllocations = 64;
constexpr std::size_t kFewPipelines = 8;

struct Machine {
  std::mutex mutex;
  std::vector<Adapter> adapters = find_adapters();
  std::map<int, std::shared_ptr<Gpu>> opened;

  const Adapter& usable(int ordinal) const {
    if (ordinal >= std::ssize(adapters)) {
      fail("there is no vulkan:{}: the loader sees {} device{}", ordinal, adapters.size(),
           adapters.size() == 1 ? "" : "s");
    }
    const Adapter& adapter = adapters[ordinal];
    if (!adapter.lacks.empty()) fail("{} lacks {}", adapter.properties.deviceName, adapter.lacks);
    return adapter;
  }
};

// Never destroyed: tensors in other static objects may outlive any destructor of ours.
Machine& machine() {
  static auto* const state = new Machine;
  return *state;
}

// A driver's statics must not be destroyed under work that is still running.
void drain_devices() {
  const std::lock_guard lock(machine().mutex);
  for (const auto& entry : machine().opened) entry.second->timeline().drain();
}

// Asking the loader would start its software drivers.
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

std::string device_name(std::size_t ordinal) { return fmt::format("vulkan:{}", ordinal); }

}  // namespace

int hardware_count() {
  if (!may_have_gpu()) return 0;
  const std::lock_guard lock(machine().mutex);
  const std::vector<Adapter>& adapters = machine().adapters;
  const auto end = std::find_if(adapters.begin(), adapters.end(), [](const Adapter& adapter) {
    return adapter.is_software() || !adapter.lacks.empty();
  });
  return static_cast<int>(end - adapters.begin());
}

bool seems_available() {
  // The loader opens its drivers only when it is called.
  static const bool kHasLoader =
      may_have_gpu() && dlopen("libvulkan.so.1", RTLD_NOW | RTLD_LOCAL) != nullptr;
  return kHasLoader;
}

std::shared_ptr<DeviceState> open_device(int ordinal) {
  Machine& all = machine();
  const std::lock_guard lock(all.mutex);
  if (const auto found = all.opened.find(ordinal); found != all.opened.end()) return found->second;
  const auto device = std::make_shared<Gpu>(device_name(ordinal), all.usable(ordinal));
  if (all.opened.empty()) gpu::drain_at_exit(drain_devices);
  shield_parent_from_exit();
  return all.opened[ordinal] = device;
}

std::string testing::add_device(const Variant& variant) {
  const std::lock_guard lock(machine().mutex);
  Adapter adapter = machine().usable(0);
  Target& target = adapter.target;
  if (variant.staged) adapter.unified = false;
  if (variant.modest) {
    target.float64 = target.int64_atomics = false;
    target.warp = 1;
    target.most_threads = kUsualThreads;
    target.shared_bytes = kLeastSharedBytes;
    target.most_blocks = 65535;
    target.spirv = {.special_value_widths = target.spirv.special_value_widths & 32U};
    adapter.use_matrices(Matrices::none);
    adapter.pins_subgroup = false;
    adapter.properties.limits.maxMemoryAllocationCount = kFewAllocations;
    adapter.idle_pipelines = kFewPipelines;
  }
  if (variant.emulated_matrices) adapter.use_matrices(Matrices::emulated);
  machine().adapters.push_back(std::move(adapter));
  return device_name(machine().adapters.size() - 1);
}

}  // namespace roost::vulkan
