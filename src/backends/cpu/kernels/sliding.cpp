#include "backends/cpu/kernels/sliding.h"

#include <algorithm>
#include <array>
#include <utility>

namespace roost::cpu {
namespace {

/// The taps of one window, along one axis, that fall inside the input.
struct TapRange {
  std::int64_t begin = 0;
  std::int64_t end = 0;
  /// The input position of tap 0.
  std::int64_t origin = 0;
};

TapRange clip(const SlidingAxis& axis, std::int64_t output) {
  const std::int64_t origin = output * axis.stride - axis.pad;
  const std::int64_t begin = origin < 0 ? divide_up(-origin, axis.dilation) : 0;
  const bool overhangs = origin + (axis.size - 1) * axis.dilation >= axis.input;
  const std::int64_t end = overhangs ? divide_up(axis.input - origin, axis.dilation) : axis.size;
  return {begin, std::max(begin, end), origin};
}

/// Appends the taps over one more axis.
void extend(std::span<const Tap> outer, SlidingAxis axis, TapRange range, std::vector<Tap>& taps) {
  const std::size_t known = taps.size();
  taps.resize(known + outer.size() * (range.end - range.begin));
  Tap* next = taps.data() + known;
  for (const Tap tap : outer) {
    for (std::int64_t index = range.begin; index < range.end; ++index) {
      *next++ = {.index = tap.index * axis.size + index,
                 .pixel = tap.pixel * axis.input + range.origin + index * axis.dilation};
    }
  }
}

Tiling cut_into_strips(const StepBinding& binding, std::int64_t width, std::int64_t channels) {
  constexpr std::int64_t kShortestStrip = 32;
  std::int64_t elements = 1;
  for (const Dim& dim : binding.step.shape) elements *= dim.evaluate(binding.symbols);
  const std::int64_t longest = std::max(kShortestStrip, kTaskElements / channels);
  return {{elements / channels / width, width}, {1, even_piece(width, longest)}};
}

}  // namespace

std::vector<SlidingAxis> sliding_axes(const StepBinding& binding) {
  std::vector<SlidingAxis> axes;
  for (const WindowAxis& axis : *window_of(binding.step.op)) {
    axes.push_back(
        {.size = axis.size,
         .stride = axis.stride,
         .dilation = axis.dilation,
         .pad = axis.pad.evaluate(binding.symbols),
         .input = binding.step.inputs[0].shape[1 + axes.size()].evaluate(binding.symbols),
         .output = axis.output.evaluate(binding.symbols)});
  }
  if (axes.empty()) axes.emplace_back();
  return axes;
}

StripWalk::StripWalk(const StepBinding& binding)
    : axes_(sliding_axes(binding)),
      channels_(binding.step.shape.back().evaluate(binding.symbols)),
      strips_(cut_into_strips(binding, axes_.back().output, channels_)) {}

std::span<const Tap> StripWalk::lines(const Tile& strip) const {
  thread_local std::array<std::vector<Tap>, 2> lists;
  auto& [outer, taps] = lists;
  const std::span<const SlidingAxis> outer_axes(axes_.data(), axes_.size() - 1);
  std::int64_t line = strip.row;
  std::int64_t lines = 1;
  for (const SlidingAxis& axis : outer_axes) lines *= axis.output;
  outer.assign(1, {.pixel = line / lines});
  for (const SlidingAxis& axis : outer_axes) {
    line %= lines;
    lines /= axis.output;
    taps.clear();
    extend(outer, axis, clip(axis, line / lines), taps);
    outer.swap(taps);
  }
  return outer;
}

Range StripWalk::input_lines(Range output) const {
  Range input;
  for (std::int64_t line = output.first; line < output.end(); ++line) {
    for (const Tap& tap : lines({.row = line})) input = hull(input, {tap.pixel, 1});
  }
  return input;
}

std::span<const StripWalk::Stretch> StripWalk::stretches(const Tile& strip) const {
  thread_local std::pair<std::vector<Tap>, std::vector<Stretch>> lists;
  auto& [taps, stretches] = lists;
  const std::span<const Tap> outer = lines(strip);
  const SlidingAxis& axis = axes_.back();
  taps.clear();
  stretches.clear();
  std::size_t taps_so_far = 0;
  for (std::int64_t pixel = 0; pixel < strip.extent.columns; pixel += stretches.back().count) {
    const TapRange range = clip(axis, strip.column + pixel);
    std::int64_t count = 1;
    if (range.end - range.begin == axis.size) {
      const std::int64_t room = axis.input - 1 - range.origin - (axis.size - 1) * axis.dilation;
      count = std::min(room / axis.stride + 1, strip.extent.columns - pixel);
    }
    extend(outer, axis, range, taps);
    stretches.push_back({pixel, count, std::span(taps).subspan(taps_so_far)});
    taps_so_far = taps.size();
  }
  // The list of taps may have moved as it grew.
  const Tap* next = taps.data();
  for (Stretch& stretch : stretches) {
    stretch.taps = {next, stretch.taps.size()};
    next += stretch.taps.size();
  }
  return stretches;
}

}  // namespace roost::cpu
