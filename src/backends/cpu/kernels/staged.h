#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/sliding.h"

namespace roost::cpu {

/// An input that a kernel reads many times, as lanes in evenly spaced, contiguous rows. It is read
/// where it lies if it is like that already, and else computed once before the kernel starts.
class Staged {
 public:
  struct Matrix {
    Block block;
    std::shared_ptr<Buffer> owner;
  };

  /// Integers keep their width if they are multiplied a word at a time, and bytes in a max pool.
  static Form form_for(const Step& step);

  /// The step's first input.
  Staged(const StepBinding& binding, const MatrixAxes& axes);
  /// A channels-last image, with a row for each pixel.
  static Staged image(const StepBinding& binding);
  /// The same, with padding wherever a window overhangs it, so that no tap needs a test.
  static Staged padded_image(const StepBinding& binding);

  /// The axes of the padded image: `pad` is 0, and `input` counts the padding.
  const std::vector<SlidingAxis>& padded_axes() const { return padded_; }
  bool is_copied() const { return is_copied_; }
  std::int64_t pitch() const { return pitch_; }
  Matrix fetch(const RunContext& context) const;
  /// What `fetch` computes, if any of its rows can as well be computed alone. Else null.
  const Formula* row_formula() const {
    return is_copied_ && axes_.empty() && !formula_.transposes() ? &formula_ : nullptr;
  }

 private:
  int padding_byte(const Frame& frame) const;
  void write_padded_line(const Frame& frame, std::int64_t line, int padding, MutableBlock to) const;

  Formula formula_;
  bool is_copied_ = true;
  std::int64_t pitch_ = 0;
  /// Empty unless there is padding to add.
  std::vector<SlidingAxis> axes_;
  std::vector<SlidingAxis> padded_;
  std::int64_t padded_lines_ = 0;
  /// The byte that pads, if it need not be zero.
  std::optional<Formula> padding_;
};

}  // namespace roost::cpu
