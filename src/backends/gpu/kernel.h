#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "backends/gpu/assumptions.h"
#include "graph/schedule.h"

namespace roost::gpu {

/// How the tensor cores want a constant B: [batches][columns][depth], with the columns padded to
/// a multiple of 32 and interleaved as cuda/kernels/fragments.cuh describes.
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
  static constexpr int kDecodeTable = -2;
  /// Memory in which the blocks of a kernel meet, which belongs to the queue.
  static constexpr int kWorkspace = -3;

  int slot = kStatus;
  std::optional<WeightPacking> packing;
  /// Of 4-bit codes: whether each 32 are in the order of the tensor cores' fragments. Word i then
  /// holds codes 2i and 2i + 1 of each eight, the first ones in its low half and the second ones in
  /// its high half.
  bool in_fragments = false;
  bool operator==(const Pointer&) const = default;
};

/// A weight that a kernel reads once, from its start to its end.
struct StreamedWeight {
  Pointer pointer;
  /// Both in bytes.
  std::int64_t offset = 0;
  std::int64_t size = 0;
};

/// What TMA fetches: boxes of `lines` lines.
struct TensorMapSpec {
  int pointer = 0;
  DType dtype = DType::float16;
  /// The contiguous axis is last.
  Layout layout;
  int lines = 0;
  /// If set, the layout is [image, *spatial, channel], and a box holds one tap of successive
  /// windows.
  Window window;
  /// Lines of 128 are swizzled for wgmma.
  int line_bytes = 128;
  /// Whether the lines come from memory and not from the cache, which longer reads suit.
  bool is_streamed = false;
};

/// What changes on every step of a generation reaches kernels through device memory, not as
/// parameters, so that one graph serves all steps with no patching.
struct DecodeTable {
  /// A dim, or the address of an output or of the status word.
  using Entry = std::variant<Dim, Pointer>;

  std::vector<int> symbols;
  std::vector<Entry> entries;

  bool changes(const Dim& dim) const { return !symbols.empty() && depends_on(dim, symbols); }
};

/// One way to run a step. Its arguments are the maps, the pointers, then the dims.
struct Kernel {
  std::string name;
  std::string description;
  std::string source;

  std::vector<TensorMapSpec> maps;
  std::vector<Pointer> pointers;
  Dims dims;
  /// Shared by all the kernels that run together.
  std::shared_ptr<const DecodeTable> table;

  /// What the kernel before it may prefetch, the largest first.
  std::vector<StreamedWeight> streamed;

  Dim blocks;
  /// A persistent kernel does the work of `blocks` with no more than these; 0 for any other.
  int most_blocks = 0;
  int threads = 0;
  int shared_bytes = 0;
  /// Of a wgmma GEMM: in how many parts it sums k, which alone decides the order of its sums.
  int split = 0;
};

/// A kernel as a driver has loaded it. Hold it until an event has been recorded after its last
/// launch.
class Binary {
 public:
  virtual ~Binary() = default;
};
using BinaryPtr = std::shared_ptr<const Binary>;

/// The kernel of a step, less its source. A step that runs on the host has no binary.
struct LoadedKernel {
  int step = 0;
  Kernel kernel;
  BinaryPtr binary;
};

/// One for each step.
using KernelSet = std::vector<LoadedKernel>;

}  // namespace roost::gpu
