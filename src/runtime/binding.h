#pragma once

#include <memory>
#include <span>
#include <vector>

#include "graph/backend.h"
#include "tensor/buffer.h"

namespace roost {

/// An executable at known dims, ready to run any feed of those shapes. One thread uses it at a
/// time, and it must not outlive the executable.
class Binding {
 public:
  /// Where a run takes place. The arena is replaced if it is too small.
  struct Site {
    DeviceState& device;
    Queue& queue;
    BufferPtr& arena;
  };
  using Action = void (Instance::*)(const Launch&);

  Binding(const Schedule& schedule, Executable& executable, const Shape& symbols);

  /// Brings the inputs to the device, allocates the outputs and queues the work.
  std::vector<Tensor> run(std::span<const Tensor> feed, const Site& site, Action action);

 private:
  struct Placed {
    int slot;
    /// A position in the feed, an offset in the arena, or a size in bytes.
    std::int64_t value;
  };
  struct Result {
    std::size_t buffer;
    DType dtype;
    Shape shape;
  };

  std::unique_ptr<Instance> instance_;
  std::vector<Placed> inputs_;
  std::vector<Placed> temporaries_;
  std::vector<Placed> outputs_;
  std::vector<Result> results_;
  std::vector<std::byte*> addresses_;
  std::size_t arena_bytes_ = 0;
  bool can_fault_ = false;
};

}  // namespace roost
