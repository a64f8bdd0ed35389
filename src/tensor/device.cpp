#include "roost/device.h"

#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/weight_store.h"

namespace roost {
namespace {

std::size_t bytes_in_use(DeviceState& device) {
  const std::size_t taken = device.pool().usage().in_use;
  return taken - std::min(taken, device.weights().idle_bytes());
}

}  // namespace

const std::string& Device::name() const { return state_->name(); }
bool Device::unified() const { return state_->is_unified(); }
Cache& Device::cache() const { return state_->cache(); }

void Device::synchronize() const {
  state_->wait_until_idle();
  state_->release_finished();
}

std::map<std::string, std::int64_t> Device::stats() const {
  state_->release_finished();
  const Counters& counters = state_->counters();
  return {
      {"bytes_to_device", counters.bytes_to_device},
      {"bytes_to_host", counters.bytes_to_host},
      {"bytes_copied", counters.bytes_copied},
      {"bytes_in_use", static_cast<std::int64_t>(bytes_in_use(*state_))},
      {"bytes_held", static_cast<std::int64_t>(state_->pool().usage().held)},
      {"plans_compiled", counters.plans_compiled},
      {"kernels_compiled", counters.kernels_compiled},
      {"kernels_launched", counters.kernels_launched},
      {"kernels_compiled_in_background", counters.kernels_compiled_in_background},
      {"graphs_replayed", counters.graphs_replayed},
      {"runs_overlapped", counters.runs_overlapped},
  };
}

std::optional<std::size_t> Device::memory_limit() const { return state_->pool().usage().limit; }

void Device::set_memory_limit(std::optional<std::size_t> bytes) const {
  if (bytes && state_->pool().usage().in_use > *bytes) {
    state_->weights().evict_to(0);
    if (const std::size_t in_use = bytes_in_use(*state_); in_use > *bytes) {
      fail("a memory_limit of {} is below the {} bytes in use on {}", *bytes, in_use, name());
    }
  }
  state_->pool().set_limit(bytes);
}

void Device::trim() const {
  state_->weights().evict_to(0);
  state_->pool().trim();
  state_->release_finished();
}

}  // namespace roost
