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
    walk_.run(context.threads, [&](const Tile& tile, const Tile& strip) {
      thread_local Scratch scratch;
      const Target sums = result_.staging(context, tile, scratch);
      const auto product = [&](std::int64_t first, std::int64_t count, std::span<const Tap> taps) {
        DepthwiseProduct part{.image = image.block,
                              .taps = taps,
                              .stride = walk_.stride(),
                              .weights = weights,
                              .extent = {count, tile.extent.columns},
                              .to = sums.from(first)};
        result_.extend(part.finish, context, {.row = tile.row + first});
        return part;
      };
      if (const std::optional<LineWindow> window = line_window(strip)) {
        simd::slide_depthwise(product(0, tile.extent.rows, walk_.lines(strip)), *window);
      } else {
        for (const StripWalk::Stretch& stretch : walk_.stretches(strip)) {
          simd::multiply_depthwise(product(stretch.first, stretch.count, stretch.taps));
        }
      }
      result_.store(context, tile, sums);
    });
  }

  std::string describe() const override {
    return image_.is_copied() ? "depthwise convolution, staged input" : "depthwise convolution";
  }

 private:
  std::optional<LineWindow> line_window(const Tile& strip) const {
    const SlidingAxis& axis = walk_.last_axis();
    if (axis.dilation != 1 || !simd::can_slide(axis.size, axis.stride, strip.extent.columns))
      return std::nullopt;
    return LineWindow{
        .size = axis.size, .origin = strip.column * axis.stride - axis.pad, .width = axis.input};
  }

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
