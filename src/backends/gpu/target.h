#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <vector>

#include "roost/dtype.h"

namespace roost::gpu {

/// Every GPU that Roost opens has blocks this large, so kernels may count on them.
constexpr int kUsualThreads = 256;

/// A warp multiplies tiles [m, k] and [k, n] of this type, and sums in float32 or int32. float32
/// means tf32, int8 any two of int8 and uint8, and float8_e4m3fn any two float8 types.
struct MatrixInstruction {
  DType dtype;
  int m, n, k;
};

/// How a block fills its shared memory without passing through registers.
enum class AsyncCopy : std::uint8_t { none, cp_async, tma };

/// What one core does in a cycle, for the cost models.
struct Rates {
  /// Multiply-adds: of 16-bit floats by a warp's matrix instruction, and of float32 without it.
  double mma = 512;
  double fma = 128;
  /// Bytes: read from the second-level cache, moved through shared memory, and stored.
  double fetch = 24;
  double shared = 110;
  double store = 16;
  /// The cycles that a read from memory takes.
  double latency = 900;
};

/// Which extension gives Vulkan its matrix instruction. Tests have plain code stand in for one.
enum class Matrices : std::uint8_t { none, khr, nv, emulated };

/// What only the text of a Vulkan shader depends on.
struct SpirvFeatures {
  Matrices matrices = Matrices::none;
  /// Whether pipelines ask for full subgroups, by whose numbers threads are then counted.
  bool full_subgroups = false;
  /// The widths of float, as a mask of 16, 32 and 64, for which a shader may ask that NaN, infinity
  /// and signed zeros be kept.
  unsigned special_value_widths = 0;
  /// Whether it may ask that float32 keep subnormals.
  bool keeps_subnormals = false;
  /// Whether it may ask that conversions to float16 round to even, and keep subnormals.
  bool rounds_float16 = false;
  /// Whether one instruction sums the products of four pairs of bytes.
  bool integer_dot = false;
};

/// What a GPU can do, in CUDA's words: a block is Vulkan's workgroup, and a warp its subgroup.
/// Kernels are chosen by this alone, so it can describe a GPU that is not here.
struct Target {
  /// Stands for the GPU in the disk cache.
  std::string name;

  std::vector<MatrixInstruction> mma;
  /// Whether four warps multiply together, straight from shared memory.
  bool warpgroup_mma = false;
  AsyncCopy async_copy = AsyncCopy::none;
  /// How many blocks can share their shared memory.
  int cluster = 1;
  /// Whether a kernel may start before the one that it follows has ended.
  bool dependent_launch = false;
  bool float64 = true;
  /// exp, sin and the like, on float64.
  bool float64_functions = true;
  bool int64_atomics = true;
  /// Whether positions may have 64 bits.
  bool wide_indices = true;
  /// Whether its kernels take ExpressionForm::extremes, and whether they honour Conv::Filler.
  bool tracks_extremes = true;
  bool mends_filler = true;

  /// How many threads can shuffle values; 1 if that count is not fixed.
  int warp = 32;
  /// Of a block.
  int most_threads = 1024;
  int shared_bytes = 0;
  /// Along one axis of a grid.
  std::uint32_t most_blocks = std::numeric_limits<std::int32_t>::max();

  /// How many blocks keep it busy. An estimate, where the driver does not tell.
  int cores = 0;
  /// Of the second-level cache; 0 if unknown.
  std::int64_t cache_bytes = 0;
  Rates rates;
  /// A software device compiles so slowly that unrolling and tuning never repay it.
  bool is_software = false;

  /// The lesser instructions that only the text of a CUDA kernel depends on, as macros.
  std::vector<std::string_view> ptx;
  SpirvFeatures spirv;

  /// Set by the Session, not the GPU: whether float32 GEMMs may round their operands to tf32.
  bool rounds_to_tf32 = false;

  /// Null if it has none.
  const MatrixInstruction* mma_for(DType dtype) const {
    if (dtype == DType::uint8) dtype = DType::int8;
    if (dtype == DType::float8_e5m2) dtype = DType::float8_e4m3fn;
    const auto found = std::ranges::find(mma, dtype, &MatrixInstruction::dtype);
    return found == mma.end() ? nullptr : &*found;
  }
  /// Whether GEMMs of this type run on the tensor cores. Exact float32 takes four times the work of
  /// a 16-bit float there, which repays only where they are far ahead of plain multiply-adds.
  bool uses_tensor_cores(DType dtype) const {
    return mma_for(dtype) != nullptr &&
           (dtype != DType::float32 || rounds_to_tf32 || rates.mma >= 6 * rates.fma);
  }
};

}  // namespace roost::gpu
