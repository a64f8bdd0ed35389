#include "backends/cuda/inventory.h"

#include <array>

#include "backends/cuda/compiler/nvrtc.h"
#include "backends/cuda/device/driver.h"
#include "backends/cuda/device/gpu.h"
#include "roost/error.h"

namespace roost::cuda {
namespace {

template <class Load>
Inventory::Library look_for(const Load& load) {
  try {
    return {.version = load()};
  } catch (const Error& error) {
    return {.problem = error.what()};
  }
}

Inventory::Card card_at(int ordinal) try {
  CUdevice device = 0;
  std::array<char, 256> model = {};
  std::size_t bytes = 0;
  ROOST_CUDA(cuDeviceGet, &device, ordinal);
  ROOST_CUDA(cuDeviceGetName, model.data(), static_cast<int>(model.size()), device);
  ROOST_CUDA(cuDeviceTotalMem, &bytes, device);
  return {model.data(), static_cast<std::int64_t>(bytes)};
} catch (const Error&) {
  return {};  // Opening it gives the reason.
}

}  // namespace

Inventory take_inventory() {
  Inventory inventory;
  inventory.driver = look_for([&] {
    for (int ordinal = 0; ordinal < gpu_count(); ++ordinal) {
      inventory.cards.push_back(card_at(ordinal));
    }
    return driver().version;
  });
  inventory.nvrtc = look_for([] { return nvrtc().version(); });
  return inventory;
}

}  // namespace roost::cuda
