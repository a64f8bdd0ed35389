#pragma once

#include <memory>
#include <string>

#include "graph/backend.h"
#include "tensor/device_state.h"

namespace roost::gpu {

/// A step that the device cannot compute, which the CPU runs in its turn. Thread-safe.
class HostStep {
 public:
  /// `missing` says what the device lacks.
  HostStep(const Schedule& schedule, int step, const Backend& host, Guards& guards,
           std::string missing);

  const std::string& missing() const { return missing_; }

  /// Waits for the earlier steps. Unified memory is used in place, and other memory is staged.
  void run(const Launch& launch, std::span<const std::int64_t> symbols, DeviceState& device) const;

 private:
  struct Operand {
    int slot;
    Dim bytes;
    bool is_read = true;
  };

  std::string missing_;
  /// The output is last.
  std::vector<Operand> operands_;
  std::unique_ptr<Executable> executable_;
};

}  // namespace roost::gpu
