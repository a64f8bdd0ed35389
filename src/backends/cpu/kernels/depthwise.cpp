#include "backends/cpu/kernels/depthwise.h"

#include "backends/cpu/simd/depthwise.h"

namespace roost::cpu {

DepthwiseKernel::DepthwiseKernel(const StepBinding& binding)
    : image_(Staged::image(binding)),
      filters_(conv_panels(binding)),
      walk_(binding),
      result_(Result::after_finish(binding)) {}

void DepthwiseKernel::run(const RunContext& context) const {
  const Staged::Matrix image = image_.fetch(context);
  Scratch unpacked;
  const Operands operands{image.block, read_weights(context, unpacked)};
  walk_.run(context.threads,
            [&](const Tile& tile, const Tile& strip) { convolve(context, operands, tile, strip); });
}

void DepthwiseKernel::run_lines(const Frame& frame, const Block& image, Range lines) const {
  Scratch unpacked;
  const Operands operands{image, read_weights(frame, unpacked)};
  walk_.run_lines(
      lines, [&](const Tile& tile, const Tile& strip) { convolve(frame, operands, tile, strip); });
}

Block DepthwiseKernel::read_weights(const Frame& frame, Scratch& scratch) const {
  return filters_.read(frame, {.depth = filters_.layout().extent.rows}, scratch);
}

void DepthwiseKernel::convolve(const Frame& frame, const Operands& operands, const Tile& tile,
                               const Tile& strip) const {
  thread_local Scratch scratch;
  const MutableBlock sums = result_.staging(frame, tile, scratch);
  const auto job_for = [&](std::int64_t first, std::int64_t count, std::span<const Tap> taps) {
    DepthwiseJob part{.image = operands.image,
                      .taps = taps,
                      .stride = walk_.stride(),
                      .weights = operands.weights,
                      .extent = {count, tile.extent.columns},
                      .to = sums.from(first)};
    result_.extend(part.finish, frame, {.row = tile.row + first});
    return part;
  };
  if (const std::optional<LineWindow> window = line_window(strip)) {
    simd::slide_depthwise(job_for(0, tile.extent.rows, walk_.lines(strip)), *window);
  } else {
    for (const StripWalk::Stretch& stretch : walk_.stretches(strip)) {
      simd::multiply_depthwise(job_for(stretch.first, stretch.count, stretch.taps));
    }
  }
  result_.store(frame, tile, sums);
}

std::optional<LineWindow> DepthwiseKernel::line_window(const Tile& strip) const {
  const SlidingAxis& axis = walk_.last_axis();
  if (axis.dilation != 1 || !simd::can_slide(axis.size, axis.stride, strip.extent.columns))
    return std::nullopt;
  return LineWindow{
      .size = axis.size, .origin = strip.column * axis.stride - axis.pad, .width = axis.input};
}

std::string DepthwiseKernel::describe() const {
  return image_.is_copied() ? "depthwise convolution, staged input" : "depthwise convolution";
}

KernelPtr bind_depthwise(const StepBinding& binding) {
  return std::make_unique<DepthwiseKernel>(binding);
}

}  // namespace roost::cpu
