#pragma once

#include <memory>

#include "backends/cuda/execution/tensor_map.h"
#include "backends/cuda/execution/weights.h"
#include "graph/backend.h"

namespace roost::cuda {

struct LoadedKernel {
  Kernel kernel;
  CUfunction function = nullptr;
};

/// A kernel at known dims, with its parameters. Calls need the GPU's context to be current.
class KernelCall {
 public:
  KernelCall(const LoadedKernel& loaded, std::span<const std::int64_t> symbols,
             const Weights& weights);

  /// Takes the addresses of this launch, and says whether any differs from the last.
  bool update(const Launch& launch);

  /// With `overlap`, it may start before the previous kernel ends; see wait_for_inputs().
  void launch(CUstream stream, bool overlap);
  /// Valid until this moves.
  CUDA_KERNEL_NODE_PARAMS node_parameters();

 private:
  struct Moving {
    int pointer;
    int slot;
  };
  struct Map {
    int pointer;
    TensorMapEncoder encoder;
  };

  std::byte*& pointer(int index);
  bool set_pointer(int index, std::byte* address);

  CUfunction function_;
  unsigned blocks_;
  unsigned threads_;
  unsigned shared_bytes_;
  std::vector<Moving> moving_;
  std::vector<Map> maps_;
  /// The kernel's Args, in units that keep its alignment.
  std::vector<CUtensorMap> arguments_;
  void* argument_list_ = nullptr;
};

}  // namespace roost::cuda
