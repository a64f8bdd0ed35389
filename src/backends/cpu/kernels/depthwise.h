#pragma once

#include <optional>
#include <string>

#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/kernels/sliding.h"
#include "backends/cpu/kernels/staged.h"

namespace roost::cpu {

/// It does too little arithmetic to pay for a padded copy, so it clips its windows instead.
class DepthwiseKernel final : public Kernel {
 public:
  explicit DepthwiseKernel(const StepBinding& binding);

  void run(const RunContext& context) const override;
  std::string describe() const override;

  const StripWalk& walk() const { return walk_; }
  /// Computes some lines of the result on this thread.
  void run_lines(const Frame& frame, const Block& image, Range lines) const;

 private:
  struct Operands {
    Block image;
    Block weights;
  };

  Block read_weights(const Frame& frame, Scratch& scratch) const;
  void convolve(const Frame& frame, const Operands& operands, const Tile& tile,
                const Tile& strip) const;
  std::optional<LineWindow> line_window(const Tile& strip) const;

  Staged image_;
  Panels filters_;
  StripWalk walk_;
  Result result_;
};

}  // namespace roost::cpu
