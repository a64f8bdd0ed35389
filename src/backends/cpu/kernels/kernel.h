#pragma once

#include <memory>
#include <string>

#include "backends/cpu/expression/formula.h"
#include "backends/cpu/kernels/tiling.h"
#include "graph/schedule.h"
#include "tensor/threads/thread_pool.h"

namespace roost {
class Buffer;
class Queue;
}  // namespace roost

namespace roost::cpu {

/// What a kernel is made from. The step and the weight outlive it.
struct StepBinding {
  const Step& step;
  Symbols symbols;
  int threads = 1;
  /// The second input of a MatMul or a Conv, if it was packed while compiling.
  const std::byte* packed_weight = nullptr;
};

/// One launch.
struct RunContext : Frame {
  Queue& queue;
  int threads = 1;

  /// Pooled memory for the length of one kernel.
  std::shared_ptr<Buffer> allocate(std::int64_t bytes) const;
};

/// A step at known dims. How its work is shared among threads never changes its result.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const RunContext& context) const = 0;
  virtual std::string describe() const = 0;
};
using KernelPtr = std::unique_ptr<const Kernel>;

/// Chooses among those below.
KernelPtr bind_kernel(const StepBinding& binding);

KernelPtr bind_map(const StepBinding& binding);
KernelPtr bind_concat(const StepBinding& binding);
KernelPtr bind_append(const StepBinding& binding);
KernelPtr bind_reduce(const StepBinding& binding);
KernelPtr bind_arg_reduce(const StepBinding& binding);
KernelPtr bind_pool(const StepBinding& binding);
/// Softmax and Norm.
KernelPtr bind_rowwise(const StepBinding& binding);
KernelPtr bind_matmul(const StepBinding& binding);
KernelPtr bind_conv(const StepBinding& binding);
KernelPtr bind_depthwise(const StepBinding& binding);
KernelPtr bind_attention(const StepBinding& binding);

/// Computes all of a formula, in parallel.
void write_all(const RunContext& context, const Formula& formula, MutableBlock to);

}  // namespace roost::cpu
