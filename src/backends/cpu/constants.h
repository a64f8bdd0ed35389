#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/backend.h"
#include "graph/schedule.h"

namespace roost {
class Buffer;
}

namespace roost::cpu {

/// The constants of a schedule, in the form that its kernels read. The weights of products are
/// packed.
class Constants {
 public:
  Constants(const Schedule& schedule, int threads, ConstantStorage storage);

  /// Null if the step has none.
  const std::byte* packed_weight(std::size_t step) const;
  /// For each slot, its address if it is a constant that some step reads unpacked, and else null.
  const std::vector<std::byte*>& addresses() const { return addresses_; }

 private:
  void keep(const Schedule& schedule, const Expression& expression);

  std::vector<std::shared_ptr<Buffer>> packed_;
  /// For each slot.
  std::vector<std::optional<Tensor>> kept_;
  std::vector<std::byte*> addresses_;
};

}  // namespace roost::cpu
