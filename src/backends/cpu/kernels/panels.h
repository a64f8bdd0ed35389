#pragma once

#include <memory>
#include <span>

#include "backends/cpu/kernels/kernel.h"

namespace roost::cpu {

/// A range of rows of one panel.
struct PanelSlice {
  std::int64_t matrix = 0;
  std::int64_t panel = 0;
  std::int64_t first = 0;
  std::int64_t depth = 0;
};

/// The right-hand matrices of a product, cut into panels of a few columns. A constant is packed
/// once, with each panel contiguous. Anything else is computed a slice at a time, as it is needed.
class Panels {
 public:
  struct Layout {
    /// Of one matrix.
    Extent extent;
    std::int64_t width = 0;
    /// Whether the formula has the matrices side by side, rather than one above another.
    bool side_by_side = false;
  };

  Panels(Formula formula, Layout layout, const std::byte* packed = nullptr);

  Extent extent() const { return layout_.extent; }
  std::int64_t width() const { return layout_.width; }
  std::int64_t count() const { return divide_up(layout_.extent.columns, layout_.width); }
  std::int64_t columns(std::int64_t panel) const;
  bool is_packed() const { return packed_ != nullptr; }

  Block read(const Frame& frame, const PanelSlice& slice, Scratch& scratch) const;
  /// The slice's memory if it is packed, and else nothing.
  std::span<const std::byte> packed(const PanelSlice& slice) const;

  /// The resident, packed form of a formula that is one load of `constant`.
  std::shared_ptr<Buffer> pack(const Tensor& constant, const std::string& access,
                               int threads) const;

 private:
  std::int64_t pitch(std::int64_t panel) const;
  std::int64_t offset(const PanelSlice& slice) const;
  Tile tile(const PanelSlice& slice) const;
  void write(const Frame& frame, const PanelSlice& slice, std::byte* to) const;

  Formula formula_;
  Layout layout_;
  const std::byte* packed_;
};

/// The second input of a MatMul step and of a Conv step.
Panels matmul_panels(const Binding& binding);
Panels conv_panels(const Binding& binding);

/// Whether a Conv step has one filter for each channel, and computes in float32.
bool is_depthwise(const Step& step);

}  // namespace roost::cpu
