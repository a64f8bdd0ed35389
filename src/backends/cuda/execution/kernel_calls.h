#pragma once

#include <memory>

#include "backends/cuda/compiler/modules.h"
#include "backends/cuda/execution/tensor_map.h"
#include "backends/gpu/platform.h"
#include "graph/dim_table.h"

namespace roost::cuda {

/// The addresses that a launch has beside its slots.
struct SideAddresses {
  std::byte* table = nullptr;
  std::byte* workspace = nullptr;
};

/// How to launch some kernels at any dims: their arguments, with gaps for what varies. It is a few
/// flat arrays, since a new size finds none of it in the cache.
struct CallForms {
  /// Both must outlive it. The GPU's context must be current.
  CallForms(const ResidentPlan& plan, std::span<const LoadedKernel> kernels);

  struct Range {
    std::size_t begin = 0;
    std::size_t end = 0;

    template <class T>
    std::span<const T> of(const std::vector<T>& all) const {
      return std::span(all).subspan(begin, end - begin);
    }
  };
  struct Call {
    CUfunction function;
    /// Its position in `dims`.
    int blocks;
    int most_blocks;
    unsigned threads;
    unsigned shared_bytes;
    /// Where its Args start in `arguments`.
    std::size_t unit;
    Range moving;
    Range maps;
  };
  /// A word of `arguments`, which takes a position in `dims` or a slot as Pointer names it.
  struct Gap {
    std::size_t word;
    int source;
  };
  struct Map {
    std::size_t unit;
    /// The word that holds its tensor's address.
    std::size_t base;
    TensorMapEncoder encoder;
  };
  /// A call whose grid or tensor maps depend on decode symbols.
  struct Changing {
    std::size_t call;
    bool maps_change;
  };

  const ResidentPlan& plan;
  std::span<const LoadedKernel> kernels;
  /// Null if they read none.
  const DecodeTable* table = nullptr;
  bool needs_workspace = false;
  DimTable dims;
  /// In units that keep the alignment of each kernel's Args.
  std::vector<CUtensorMap> arguments;
  std::vector<Call> calls;
  std::vector<Gap> sizes;
  std::vector<Gap> moving;
  /// Those that `arguments` lacks.
  std::vector<Map> maps;
  std::vector<Changing> changing;

 private:
  void add(const LoadedKernel& loaded);
};

/// Kernels at known dims, with their arguments. Calls need the GPU's context to be current.
class KernelCalls {
 public:
  KernelCalls(std::shared_ptr<const CallForms> forms, std::span<const std::int64_t> symbols);

  const CallForms& forms() const { return *forms_; }
  std::size_t size() const { return states_.size(); }

  /// Follows the decode symbols, and says whether `update` will find a change.
  bool advance(std::span<const std::int64_t> symbols);
  /// Takes the addresses of this launch, and says whether anything differs from the last.
  bool update(std::size_t call, const Launch& launch, const SideAddresses& side);

  /// With `overlap`, it may start before the previous kernel ends; see wait_for_inputs().
  void launch(std::size_t call, CUstream stream, bool overlap);
  /// Valid until the next of these calls.
  CUDA_KERNEL_NODE_PARAMS node_parameters(std::size_t call);

 private:
  struct State {
    unsigned blocks;
    bool changed = true;
  };

  unsigned grid_size(std::size_t call) const;

  std::shared_ptr<const CallForms> forms_;
  /// Of the forms' dims.
  Shape values_;
  std::vector<CUtensorMap> arguments_;
  std::vector<State> states_;
  void* argument_list_ = nullptr;
};

}  // namespace roost::cuda
