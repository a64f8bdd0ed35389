#pragma once

#include <string>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/kernels/staged.h"
#include "backends/cpu/simd/panel_product.h"

namespace roost::cpu {

/// Where the matrices of a batch of products are. With these maps a convolution is such a product
/// too, whose rows are output pixels and whose depth is the taps and channels of a window.
struct GemmGeometry {
  /// Byte offsets into the left input, which add up.
  IndexMap left_matrices;
  IndexMap left_rows;
  IndexMap left_depth;
  /// Which of the right matrices each product takes.
  IndexMap right_matrices;
  /// How far apart the products lie in the result.
  Extent result_step;
};

/// Runs a batch of matrix products, in blocks that stay in the second-level cache.
class GemmKernel final : public Kernel {
 public:
  GemmKernel(const Binding& binding, Staged left, Panels right, GemmGeometry geometry);

  void run(const Context& context) const override;
  std::string describe() const override;

 private:
  /// A range of the depth. Summing by blocks also keeps a long sum accurate.
  struct DepthBlock {
    std::int64_t first = 0;
    std::int64_t depth = 0;
    std::vector<IndexMap::Run> pieces;
  };

  /// One task: a tile of one product, whose columns count panels.
  struct Share {
    std::int64_t product = 0;
    Tile tile;
  };

  void cut_depth();
  void cut_tasks(int threads);
  Share share(std::int64_t task) const;
  PanelSlice slice(const Share& share, std::size_t block, std::int64_t panel) const;
  std::span<const std::byte> after(std::int64_t task, const Share& share, std::size_t block,
                                   std::int64_t panel) const;
  void run_task(const Frame& frame, const std::byte* left, std::int64_t task) const;

  Staged left_;
  Panels right_;
  GemmGeometry geometry_;
  Result result_;
  /// Of the factors.
  DType dtype_;
  std::int64_t element_bytes_;
  PanelMultiplier multiply_;
  std::vector<DepthBlock> blocks_;
  Tiling tiling_;
  /// Whether consecutive tasks share their rows, rather than their panels.
  bool panels_vary_fastest_ = true;
  std::int64_t tasks_ = 0;
  int threads_ = 1;
};

}  // namespace roost::cpu
