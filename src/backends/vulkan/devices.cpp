#include "backends/vulkan/devices.h"

#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <map>

#include "backends/vulkan/device/gpu.h"
#include "backends/vulkan/device/system.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

struct Machine {
  std::mutex mutex;
  std::vector<Adapter> adapters = find_adapters();
  std::map<int, std::shared_ptr<Gpu>> opened;
  pid_t process = getpid();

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
void finish_work() {
  if (machine().process != getpid()) return;
  const std::lock_guard lock(machine().mutex);
  for (const auto& entry : machine().opened) {
    try {
      entry.second->wait_until_idle();
    } catch (const Error&) {
      // The device is lost, so no work is left.
    }
  }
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

std::shared_ptr<DeviceState> open_device(int ordinal) {
  Machine& all = machine();
  const std::lock_guard lock(all.mutex);
  if (const auto found = all.opened.find(ordinal); found != all.opened.end()) return found->second;
  const auto gpu = std::make_shared<Gpu>(device_name(ordinal), all.usable(ordinal));
  if (all.opened.empty()) std::atexit(finish_work);
  return all.opened[ordinal] = gpu;
}

std::string testing::add_device(const Variant& variant) {
  const std::lock_guard lock(machine().mutex);
  Adapter adapter = machine().usable(0);
  Target& target = adapter.target;
  if (variant.staged) adapter.unified = false;
  if (variant.modest) {
    target = {.identity = target.identity,
              .most_threads = kUsualThreads,
              .shared_bytes = kLeastSharedBytes,
              .most_groups = 65535,
              .cores = target.cores,
              .unrolls = target.unrolls,
              .keeps_special_values = target.keeps_special_values};
    adapter.pins_subgroup = false;
  }
  if (variant.emulated_matrices) target.matrices = Matrices::emulated;
  machine().adapters.push_back(std::move(adapter));
  return device_name(machine().adapters.size() - 1);
}

}  // namespace roost::vulkan
