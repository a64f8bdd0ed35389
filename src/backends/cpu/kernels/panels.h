#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>

#include "backends/cpu/kernels/kernel.h"

namespace roost::cpu {

/// A range of rows of one panel.
struct PanelSlice {
  std::int64_t matrix = 0;
  std::int64_t panel = 0;
  std::int64_t first = 0;
  std::int64_t depth = 0;
};

/// Matrices that are cut into panels of a few columns, and where those lie once packed: one after
/// another, each contiguous.
struct PanelLayout {
  std::int64_t matrices = 1;
  /// Of one matrix.
  Extent extent;
  std::int64_t width = 0;
  std::int64_t element_bytes = 0;

  std::int64_t count() const { return divide_up(extent.columns, width); }
  std::int64_t columns(std::int64_t panel) const;
  /// These two count bytes.
  std::int64_t pitch(std::int64_t panel) const;
  std::int64_t offset(const PanelSlice& slice) const;
  /// Nothing if `packed` is null.
  std::span<const std::byte> memory(const std::byte* packed, const PanelSlice& slice) const;
};

/// A constant that is to be packed.
struct WeightSource {
  const Tensor& constant;
  int slot = 0;
  /// Everything about how it is read.
  std::string access;
  int threads = 1;

  /// The resident copy. Only if there is none does `fill` write it, from a frame with that slot.
  std::shared_ptr<Buffer> pack(std::string_view form, const PanelLayout& layout,
                               const std::function<void(const Frame&, std::byte*)>& fill) const;
};

/// The right-hand matrices of a GEMM. A constant is packed once. Anything else is computed a
/// slice at a time, as it is needed.
class Panels {
 public:
  /// How the formula holds the matrices.
  enum class Order : std::uint8_t { stacked, side_by_side };
  struct Cut {
    /// Of one matrix.
    Extent extent;
    std::int64_t width = 0;
    Order order = Order::stacked;
    /// So many rows of narrow integers become one row of words. The layout counts those.
    int terms = 1;
  };

  Panels(Formula formula, Cut cut, const std::byte* packed = nullptr);

  const PanelLayout& layout() const { return layout_; }
  int terms() const { return terms_; }
  bool is_packed() const { return packed_ != nullptr; }
  /// The slice's memory if it is packed, and else nothing.
  std::span<const std::byte> packed(const PanelSlice& slice) const {
    return layout_.memory(packed_, slice);
  }

  Block read(const Frame& frame, const PanelSlice& slice, Scratch& scratch) const;
  /// Computes the slice, at the layout's pitch.
  void write(const Frame& frame, const PanelSlice& slice, std::byte* to) const;
  std::shared_ptr<Buffer> pack(const WeightSource& source) const;

 private:
  Tile tile(const PanelSlice& slice) const;
  void write_words(const Frame& frame, const Tile& words, MutableBlock to) const;

  Formula formula_;
  PanelLayout layout_;
  Order order_;
  int terms_;
  const std::byte* packed_;
};

/// A panel width that leaves the last panel of these columns nearly as wide as the others.
std::int64_t even_panel_width(std::int64_t columns);

/// The second input of a MatMul step and of a Conv step.
Panels matmul_panels(const StepBinding& binding);
Panels conv_panels(const StepBinding& binding);

/// Whether a Conv step has one filter for each channel, and computes in float32.
bool is_depthwise(const Step& step);

}  // namespace roost::cpu
