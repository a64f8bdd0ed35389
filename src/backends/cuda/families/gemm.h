// MatMul and Conv as one problem, in the terms of kernels/gemm.cuh.
#pragma once

#include <functional>

#include "backends/cuda/families/families.h"
#include "backends/gpu/families/gemm.h"
#include "backends/gpu/families/weight_codes.h"

namespace roost::cuda {

struct Gemm : GemmForm {
  Gemm(const Step& step, const CodegenContext& context);

  const Step& step;
  const CodegenContext& context;

  /// Of A.
  DType element;
  Conv::Filler filler;
  /// Whether both operands are laid out as the tensor cores need.
  bool suits_tensor_cores = false;
  Emulation emulation = Emulation::none;
  /// Set if B is a constant that they will read packed.
  std::optional<WeightPacking> packing;
  /// See Pointer::in_fragments.
  bool in_fragments = false;

  /// B as the tensor cores read it: a pointer, and its [*batch, column, depth].
  Pointer right_pointer() const;
  Layout stored_right() const;
  /// Whether a B of one batch is too large to stay in the cache beside the rest.
  bool streams_right() const;
  /// The bytes of the result, and of what its expression reads beside it, for each sum.
  double result_bytes() const;
  double result_operations() const;

  /// The tensor cores' time for a byte of the depth, over that for a byte of 16-bit floats.
  int passes() const;
  /// Whether sums that are not finite must be computed again, as non_finite.cuh does.
  bool mends() const { return emulation != Emulation::none || filler != Conv::Filler{}; }
  /// Whether 16-bit floats meet codes.
  bool is_mixed() const { return codes && size_of(element) == 2; }
  /// What a line of codes needs for 128 bytes of A: pieces of 16 bytes, and scales.
  int step_pieces() const;
  int step_scalings() const;
  /// Follows a kernel's name.
  std::string note() const;
  /// As PTX names A's and B's, if they are bytes.
  std::string byte_types() const;

  /// Writes what gemm.cuh needs; a thread's results come in runs of `run`.
  void write(CudaWriter& writer, int run) const;
  /// Defines right(a), and right_line(a, batch, n): where the tensor cores' line `n` of B starts.
  /// Or else what codes.cuh needs.
  void write_right(CudaWriter& writer, bool interleaves) const;
};

/// How B [*batch, column, *depth] is packed for the tensor cores; nothing if it is read as it is.
std::optional<WeightPacking> packing_for(const Access& right, int batch_rank,
                                         const CodegenContext& context);

/// Whether a MatMul on the tensor cores reads its codes as Pointer::in_fragments describes.
bool reads_fragments(const Step& step, const CodegenContext& context);

struct GemmCandidate {
  double cycles = 0;
  /// Candidates of one kind differ little, so tuning tries few of each.
  int kind = 0;
  std::function<Kernel(const Gemm&)> write;
};
using GemmCandidates = std::vector<GemmCandidate>;

/// A and B as TMA walks them.
struct TmaSources {
  Layout left;
  Layout right;
};

void add_fma_candidates(const Gemm& gemm, GemmCandidates& candidates);
void add_mma_candidates(const Gemm& gemm, GemmCandidates& candidates);
void add_wgmma_candidates(const Gemm& gemm, GemmCandidates& candidates);
void add_mixed_candidates(const Gemm& gemm, const TmaSources& sources, GemmCandidates& candidates);

/// Whether a MatMul may read B and its scales before the previous kernel has ended.
bool has_constant_weights(const Step& step, const CodegenContext& context);

/// See Family::overlapped.
std::optional<Kernel> overlapped_wgmma(const Step& step, const CodegenContext& context,
                                       const Kernel& alone);

/// A Conv whose groups are too narrow for the tensor cores, as one of fewer groups with filters
/// that are block-diagonal. Any other node as it is.
Value with_wide_groups(Value node, const Target& target);

}  // namespace roost::cuda
