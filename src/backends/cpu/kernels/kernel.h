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
struct Binding {
  const Step& step;
  Symbols symbols;
  int threads = 1;
  /// The second input of a MatMul or a Conv, if it was packed while compiling.
  const std::byte* packed_weight = nullptr;
};

/// One launch.
struct Context : Frame {
  Queue& queue;
  int threads = 1;

  /// Pooled memory for the length of one kernel.
  std::shared_ptr<Buffer> allocate(std::int64_t bytes) const;
};

/// A step at known dims. How its work is shared among threads never changes its result.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual void run(const Context& context) const = 0;
  virtual std::string describe() const = 0;
};
using KernelPtr = std::unique_ptr<const Kernel>;

/// Chooses among those below.
KernelPtr bind_kernel(const Binding& binding);

KernelPtr bind_map(const Binding& binding);
KernelPtr bind_concat(const Binding& binding);
KernelPtr bind_append(const Binding& binding);
KernelPtr bind_reduce(const Binding& binding);
KernelPtr bind_arg_reduce(const Binding& binding);
KernelPtr bind_pool(const Binding& binding);
/// Softmax and Norm.
KernelPtr bind_rowwise(const Binding& binding);
KernelPtr bind_matmul(const Binding& binding);
KernelPtr bind_conv(const Binding& binding);
KernelPtr bind_depthwise(const Binding& binding);
KernelPtr bind_attention(const Binding& binding);

/// Computes all of a formula, in parallel.
void write_all(const Context& context, const Formula& formula, Target to);

}  // namespace roost::cpu
