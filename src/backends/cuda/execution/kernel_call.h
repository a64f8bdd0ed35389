#pragma once

#include <memory>

#include "backends/cuda/compiler/modules.h"
#include "backends/cuda/execution/tensor_map.h"
#include "backends/gpu/weights.h"
#include "graph/backend.h"

namespace roost::cuda {

/// The addresses that a launch has beside its slots.
struct SideAddresses {
  std::byte* table = nullptr;
  std::byte* workspace = nullptr;
};

/// A kernel, which must outlive it, at known dims and with its parameters. Calls need the GPU's
/// context to be current.
class KernelCall {
 public:
  KernelCall(const LoadedKernel& loaded, std::span<const std::int64_t> symbols,
             const Weights& weights);

  const DecodeTable& table() const { return *kernel_->table; }
  /// Whether the grid or a tensor map depends on decode symbols.
  bool changes() const { return grid_changes_ || maps_change_; }
  /// The slots whose addresses `update` takes, as Pointer::slot names them.
  std::vector<int> moving_slots() const;
  /// Follows those symbols, and says whether `update` will find a change.
  bool advance(std::span<const std::int64_t> symbols);
  /// Takes the addresses of this launch, and says whether anything differs from the last.
  bool update(const Launch& launch, const SideAddresses& side);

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

  const Kernel* kernel_;
  CUfunction function_;
  unsigned blocks_;
  unsigned threads_;
  unsigned shared_bytes_;
  bool grid_changes_;
  bool maps_change_ = false;
  bool changed_ = false;
  std::vector<Moving> moving_;
  std::vector<Map> maps_;
  /// The kernel's Args, in units that keep its alignment.
  std::vector<CUtensorMap> arguments_;
  void* argument_list_ = nullptr;
};

}  // namespace roost::cuda
