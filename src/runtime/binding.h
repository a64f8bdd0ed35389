#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/backend.h"
#include "passes/memory_plan.h"
#include "tensor/buffer.h"

namespace roost {

/// A schedule, and what all its Bindings share.
struct CompiledSchedule {
  CompiledSchedule(Schedule steps, const Backend& backend, Guards& guards)
      : schedule(std::move(steps)),
        executable(backend.compile(schedule, guards)),
        memory(schedule) {}

  Schedule schedule;
  std::unique_ptr<Executable> executable;
  MemoryPlanner memory;
};

/// A compiled schedule at known dims, ready to run any feed of those shapes. One thread uses it at
/// a time, and it must not outlive the schedule.
class Binding {
 public:
  /// Where a run takes place. The arena is replaced if it is too small.
  struct Site {
    DeviceState& device;
    Queue& queue;
    BufferPtr& arena;
    /// If set, it is given the end of the run's work.
    EventPtr* end = nullptr;
    /// If set, it is given the run's status.
    StatusPtr* status = nullptr;
    /// Small outputs whose size varies take a power of two, so that new shapes find idle memory.
    bool rounds_outputs = false;
    /// As in Launch.
    int other_runs = 0;
  };
  enum class Action : std::uint8_t { launch, warm_up };

  Binding(const CompiledSchedule& compiled, const Shape& symbols);

  const Shape& symbols() const { return symbols_; }
  /// Moves to these dims if only decode symbols differ, and the memory plan has the room.
  bool advance(const Shape& symbols);

  /// Brings the inputs to the device, allocates the outputs and queues the work. With
  /// `step_seconds`, it then times the steps.
  std::vector<Tensor> run(std::span<const Tensor> feed, const Site& site, Action action,
                          std::vector<double>* step_seconds = nullptr);

 private:
  struct Placed {
    int slot;
    /// A position in the feed, or an offset in the arena.
    std::int64_t value;
  };
  /// A slot that outlives the run: a fresh output, or an input that grows.
  struct Written {
    int slot;
    /// Its position in `sizes_`.
    std::size_t sizes;
    const Schedule::Growing* growing = nullptr;
    /// Of one that grows: where `sizes_` holds its length after the run.
    std::size_t new_length = 0;
  };
  struct Result {
    /// Positions in `written_` and in `sizes_`.
    std::size_t buffer;
    std::size_t sizes;
  };
  /// A shape at the present symbols. The many tensors of a KV cache share one.
  struct Sizes {
    Dims dims;
    bool varies;
    Shape shape;
    Shape strides;
  };

  std::size_t sizes_for(const Dims& dims);
  void evaluate_sizes();
  void place_temporaries();
  std::vector<Tensor> results(const std::vector<BufferPtr>& writes, const StatusPtr& status) const;

  const Schedule& schedule_;
  Executable& executable_;
  const MemoryPlanner& memory_;
  Shape symbols_;
  std::unique_ptr<Instance> instance_;
  std::vector<Placed> inputs_;
  std::vector<Placed> temporaries_;
  std::vector<Written> written_;
  std::vector<Result> results_;
  std::vector<Sizes> sizes_;
  /// The temporaries' sizes as they were placed; see MemoryPlanner::sizes.
  Shape room_;
  std::vector<std::byte*> addresses_;
  std::size_t arena_bytes_ = 0;
};

}  // namespace roost
