#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backends/cuda/device/gpu.h"
#include "backends/gpu/lanes.h"
#include "backends/gpu/product_form.h"
#include "graph/guards.h"
#include "graph/schedule.h"

namespace roost::cuda {

// This back end is built on the shared layer, and uses its words as its own.
using namespace roost::gpu;

/// How the tensor cores want a constant B: [batches][columns][depth], with the columns padded to
/// a multiple of 32 and interleaved as kernels/fragments.cuh describes.
struct WeightPacking {
  /// Into the slot, over [batch axes, column, depth axes].
  Layout source;
  std::int64_t batches = 1;
  std::int64_t columns = 0;
  std::int64_t depth = 0;

  std::int64_t padded_columns() const { return (columns + 31) / 32 * 32; }
  bool operator==(const WeightPacking&) const = default;
};

/// An address that a kernel takes.
struct Pointer {
  static constexpr int kStatus = -1;
  static constexpr int kDriftTable = -2;

  int slot = kStatus;
  std::optional<WeightPacking> packing;
  bool operator==(const Pointer&) const = default;
};

/// What TMA fetches: boxes of `lines` lines of 128 bytes, swizzled for wgmma.
struct TensorMapSpec {
  int pointer = 0;
  DType dtype = DType::float16;
  /// The contiguous axis is last.
  Layout layout;
  int lines = 0;
  /// If set, the layout is [image, y, x, channel], and a box holds one tap of successive windows.
  Window window;
};

/// What changes on every step of a generation reaches kernels through device memory, not as
/// parameters, so that one graph serves all steps with no patching.
struct DriftTable {
  /// A drifting dim, or the address of an output or of the status word.
  using Entry = std::variant<Dim, Pointer>;

  std::vector<int> symbols;
  std::vector<Entry> entries;

  bool drifts(const Dim& dim) const;
};

/// One way to run a step. The kernel takes one struct: the maps, the pointers, then the dims.
struct Kernel {
  std::string name;
  std::string description;
  std::string source;

  std::vector<TensorMapSpec> maps;
  std::vector<Pointer> pointers;
  Dims dims;
  /// Shared by all the kernels that run together.
  std::shared_ptr<const DriftTable> table;

  Dim blocks;
  /// A persistent kernel does the work of `blocks` with no more than these; 0 for any other.
  int most_blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  /// Of a wgmma product: in how many parts it sums k, which alone decides the order of its sums.
  int split = 0;
};

/// What generating a kernel needs to know, apart from the step.
struct Context {
  const std::vector<Slot>& slots;
  /// The constants that some kernel reads as they are, so that packing would hold them twice.
  const std::vector<bool>& read_plain;
  std::shared_ptr<DriftTable> table;
  Target target;
  bool tf32 = false;
  /// Whether positions need 64 bits.
  bool wide_indices = false;
  /// Where a generator may record that it assumed a bound; null if it may not.
  Guards* guards = nullptr;
};

/// Up to `most` ways to run the step, the one that is expected to be fastest first. Each serves
/// every value of the step's symbols, and is chosen for their hints.
std::vector<Kernel> kernels_for(const Step& step, const Context& context, std::size_t most);

/// A kernel that gives the bits of `alone` and takes only a part of the GPU, for runs that go side
/// by side. Nothing if `alone` is to serve.
std::optional<Kernel> crowded_kernel(const Step& step, const Context& context, const Kernel& alone);

}  // namespace roost::cuda
