// MatMul and Conv as one problem, in the terms of kernels/product.cuh.
#pragma once

#include <functional>

#include "backends/cuda/codegen/kernel_writer.h"

namespace roost::cuda {

struct Product : ProductForm {
  Product(const Step& step, const Context& context);

  const Step& step;
  const Context& context;

  /// Whether both operands are laid out as the tensor cores need.
  bool suits_tensor_cores = false;
  /// Set if B is a constant that they will read packed.
  std::optional<WeightPacking> packing;

  /// B as the tensor cores read it: a pointer, and its [*batch, column, depth].
  Pointer right_pointer() const;
  Layout right_lines() const;
  /// The bytes of the result, and of what its expression reads beside it, for each element.
  double result_bytes() const;

  /// Writes what product.cuh needs; a thread's results come in runs of `run`.
  void write(KernelWriter& writer, int run) const;
};

/// How B [*batch, column, *depth] is packed for the tensor cores; nothing if it is read as it is.
std::optional<WeightPacking> packing_for(const Access& right, int batch_rank,
                                         const Context& context);

struct ProductCandidate {
  double microseconds = 0;
  /// Candidates of one family differ little, so tuning tries few of each.
  int family = 0;
  std::function<Kernel()> generate;
};
using ProductCandidates = std::vector<ProductCandidate>;

void add_fma_candidates(const Product& product, ProductCandidates& candidates);
void add_mma_candidates(const Product& product, ProductCandidates& candidates);
void add_wgmma_candidates(const Product& product, ProductCandidates& candidates);

}  // namespace roost::cuda
