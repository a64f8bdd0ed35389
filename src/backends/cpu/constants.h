#pragma once

#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "backends/cpu/backend.h"
#include "graph/schedule.h"

namespace roost {
class Buffer;
}

namespace roost::cpu {

/// The constants of a schedule, in the form that its kernels read. The weights of GEMMs are
/// packed.
///
/// That waits for `prepare`, by when the schedule has let go of them. Each one's memory then goes
/// back as soon as it is packed, and serves the next, so a model is never held twice.
class Constants {
 public:
  /// The steps outlive it.
  Constants(std::span<const Step> steps, std::span<const Slot> slots, ConstantStorage storage);

  /// Call it before the others. Thread-safe, and after an Error it goes on where it stopped.
  void prepare(int threads);

  /// Null if the step has none.
  const std::byte* packed_weight(std::size_t step) const;
  /// For each slot, its address if it is a constant that some step reads unpacked, and else null.
  const std::vector<std::byte*>& addresses() const { return addresses_; }

 private:
  /// What is still to be done with one slot.
  struct Pending {
    std::optional<Tensor> constant;
    std::vector<std::size_t> packing_steps;
    /// Steps whose codes it holds, each with the constants of its inputs after the first.
    std::vector<std::pair<std::size_t, std::vector<Tensor>>> coded_steps;
    bool is_read_unpacked = false;
  };

  void note_reads(const Expression& expression);
  void prepare_slot(std::size_t slot, int threads);

  std::span<const Step> steps_;
  ConstantStorage storage_;
  std::mutex mutex_;
  /// For each slot, or empty once all are prepared.
  std::vector<Pending> pending_;
  /// For each step.
  std::vector<std::shared_ptr<Buffer>> packed_;
  /// For each slot.
  std::vector<std::optional<Tensor>> unpacked_;
  std::vector<std::byte*> addresses_;
};

}  // namespace roost::cpu
