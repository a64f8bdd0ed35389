#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/kernels/staged.h"
#include "backends/cpu/range.h"
#include "backends/cpu/simd/panel_gemm.h"

namespace roost::cpu {

/// Where the matrices of a batch of GEMMs are. With these maps a convolution is such a GEMM
/// too, whose rows are output pixels and whose depth is the taps and channels of a window.
struct GemmGeometry {
  /// Byte offsets into the left input, which add up.
  IndexMap left_matrices;
  IndexMap left_rows;
  IndexMap left_depth;
  /// Which of the right matrices each GEMM takes.
  IndexMap right_matrices;
  /// How far apart the GEMMs lie in the result.
  Extent result_step;
};

/// Runs a batch of GEMMs, in blocks that stay in the second-level cache.
class GemmKernel final : public Kernel {
 public:
  GemmKernel(const StepBinding& binding, Staged left, Panels right, GemmGeometry geometry);

  void run(const RunContext& context) const override;
  std::string describe() const override;

  std::int64_t depth() const { return right_.layout().extent.rows; }
  std::int64_t right_bytes() const {
    return depth() * right_.layout().extent.columns * element_bytes_;
  }
  Staged::Matrix fetch_left(const RunContext& context) const { return left_.fetch(context); }
  /// Computes some rows of a single GEMM on this thread. A cold result is not in its cache.
  void run_rows(const Frame& frame, const std::byte* left, Range rows, bool result_is_cold) const;

 private:
  /// A range of the depth. Summing by blocks also keeps a long sum accurate.
  struct DepthBlock {
    std::int64_t first = 0;
    std::int64_t depth = 0;
    std::vector<IndexMap::Run> pieces;
  };

  /// One task: a tile of one GEMM, whose columns count panels.
  struct Share {
    std::int64_t batch = 0;
    Tile tile;
    /// The task that this thread is likely to take next, if any.
    std::optional<std::int64_t> next;
    bool result_is_cold = true;
  };

  void cut_depth();
  void cut_tasks(int threads);
  bool tasks_should_compute_left() const;
  std::int64_t cached_height() const;
  Share share(std::int64_t task) const;
  PanelSlice slice(const Share& share, std::size_t block, std::int64_t panel) const;
  std::span<const std::byte> after(const Share& current, std::size_t block,
                                   std::int64_t panel) const;
  std::int64_t panels_at_once(const Share& share, std::int64_t panel) const;
  /// Without `left`, these two compute the share's rows of it.
  void find_rows(const Frame& frame, const std::byte* left, const Share& share,
                 std::span<const std::byte*> rows) const;
  void run_share(const Frame& frame, const std::byte* left, const Share& current) const;

  Staged left_;
  Panels right_;
  GemmGeometry geometry_;
  Result result_;
  /// Of the factors.
  DType dtype_;
  std::int64_t element_bytes_;
  PanelMultiplier multiply_;
  /// Whether it is one row of floats, times packed weights.
  bool is_gemv_;
  std::vector<DepthBlock> blocks_;
  Tiling tiling_;
  /// Whether consecutive tasks share their rows, rather than their panels.
  bool panels_vary_fastest_ = true;
  bool tasks_compute_left_ = false;
  std::int64_t tasks_ = 0;
  int threads_ = 1;
};

}  // namespace roost::cpu
