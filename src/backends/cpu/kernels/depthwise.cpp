#include "backends/cpu/simd/depthwise.h"

#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/kernels/sliding.h"
#include "backends/cpu/kernels/staged.h"

namespace roost::cpu {
namespace {

/// It does too little arithmetic to pay for a padded copy, so it clips its windows instead.
class DepthwiseKernel final : public Kernel {
 public:
  explicit DepthwiseKernel(const Binding& binding)
      : image_(Staged::image(binding)),
        filters_(conv_panels(binding)),
        walk_(binding),
        result_(Result::after_finish(binding)) {}

  void run(const Context& context) const override {
    const Staged::Matrix image = image_.fetch(context);
    Scratch unpacked;
    const Block weights =
        filters_.read(context, {.depth = filters_.layout().extent.rows}, unpacked);
    walk_.run(context.threads, [&](const Tile& tile, std::span<const StripWalk::Stretch> parts) {
      thread_local Scratch scratch;
      const Target sums = result_.staging(context, tile, scratch);
      for (const StripWalk::Stretch& stretch : parts) {
        DepthwiseProduct product{.image = image.block,
                                 .taps = stretch.taps,
                                 .stride = walk_.stride(),
                                 .weights = weights,
                                 .extent = {stretch.count, tile.extent.columns},
                                 .to = sums.from(stretch.first)};
        result_.extend(product.finish, context, {.row = tile.row + stretch.first});
        simd::multiply_depthwise(product);
      }
      result_.store(context, tile, sums);
    });
  }

  std::string describe() const override {
    return image_.is_copied() ? "depthwise convolution, staged input" : "depthwise convolution";
  }

 private:
  Staged image_;
  Panels filters_;
  StripWalk walk_;
  Result result_;
};

}  // namespace

KernelPtr bind_depthwise(const Binding& binding) {
  return std::make_unique<DepthwiseKernel>(binding);
}

}  // namespace roost::cpu
