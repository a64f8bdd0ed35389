#include "backends/cpu/kernels/sliding.h"

#include <algorithm>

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
void extend(std::span<const Tap> outer, const SlidingAxis& axis, TapRange range,
            std::vector<Tap>& taps) {
  for (const Tap& tap : outer) {
    for (std::int64_t index = range.begin; index < range.end; ++index) {
      taps.push_back({.index = tap.index * axis.size + index,
                      .pixel = tap.pixel * axis.input + range.origin + index * axis.dilation});
    }
  }
}

Tiling cut_into_strips(const Binding& binding, std::int64_t width, std::int64_t channels) {
  constexpr std::int64_t kShortestStrip = 32;
  std::int64_t elements = 1;
  for (const Dim& dim : binding.step.shape) elements *= dim.evaluate(binding.symbols);
  const std::int64_t longest = std::max(kShortestStrip, kTaskElements / channels);
  return {{elements / channels / width, width}, {1, even_piece(width, longest)}};
}

}  // namespace

std::vector<SlidingAxis> sliding_axes(const Binding& binding) {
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

StripWalk::StripWalk(const Binding& binding)
    : axes_(sliding_axes(binding)),
      channels_(binding.step.shape.back().evaluate(binding.symbols)),
      strips_(cut_into_strips(binding, axes_.back().output, channels_)) {}

void StripWalk::outer_taps(std::int64_t line, std::vector<Tap>& taps) const {
  thread_local std::vector<Tap> before;
  const std::span<const SlidingAxis> outer(axes_.data(), axes_.size() - 1);
  std::int64_t lines = 1;
  for (const SlidingAxis& axis : outer) lines *= axis.output;
  taps.assign(1, {.pixel = line / lines});
  for (const SlidingAxis& axis : outer) {
    line %= lines;
    lines /= axis.output;
    before.swap(taps);
    taps.clear();
    extend(before, axis, clip(axis, line / lines), taps);
  }
}

std::span<const StripWalk::Stretch> StripWalk::stretches(const Tile& strip) const {
  thread_local std::vector<Tap> outer;
  thread_local std::vector<Tap> taps;
  thread_local std::vector<TapRange> ranges;
  thread_local std::vector<Stretch> stretches;
  const SlidingAxis& axis = axes_.back();
  outer_taps(strip.row, outer);
  taps.clear();
  ranges.clear();
  stretches.clear();
  for (std::int64_t pixel = 0; pixel < strip.extent.columns; ++pixel) {
    const TapRange range = clip(axis, strip.column + pixel);
    if (pixel == 0 || range.begin != ranges.back().begin || range.end != ranges.back().end) {
      ranges.push_back(range);
      stretches.push_back({.first = pixel});
      extend(outer, axis, range, taps);
    }
    ++stretches.back().count;
  }
  std::span<const Tap> rest = taps;
  for (std::size_t index = 0; index < ranges.size(); ++index) {
    stretches[index].taps = rest.first(outer.size() * (ranges[index].end - ranges[index].begin));
    rest = rest.subspan(stretches[index].taps.size());
  }
  return stretches;
}

}  // namespace roost::cpu
