#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "tensor/queue.h"

namespace roost {

class DeviceState;

/// What a kernel writes to the status word instead of trapping.
enum class Fault : std::uint8_t { none, index_out_of_range };

class Status;
using StatusPtr = std::shared_ptr<Status>;

/// Whether a run, or one that fed it, met a fault. A null StatusPtr is known to be clean.
class Status {
 public:
  /// A zeroed word, which also answers for `inherited`. Those that are known to be clean are
  /// dropped, so a loop that feeds its outputs back holds no growing chain.
  static StatusPtr create(DeviceState& device, std::span<const StatusPtr> inherited);

  /// Where kernels write a Fault; the address is valid on the device.
  std::uint32_t* word() const;
  /// The run has been queued, and ends at this event.
  void ends_at(EventPtr event);
  /// Waits for the run, and raises an Error if it met a fault.
  void check() const;
};

}  // namespace roost
