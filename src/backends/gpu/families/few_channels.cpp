#include "backends/gpu/families/few_channels.h"

#include <utility>

#include "backends/gpu/families/gemm.h"
#include "backends/gpu/families/operands.h"

namespace roost::gpu {
namespace {

// The channels of `rows` pixels, in whole pieces of 16 bytes.
std::int64_t stack_width(Value x, std::int64_t rows) {
  const int piece = full_lanes(x.dtype());
  return tiles_in(x.dim(3) * rows, piece) * piece;
}

// [N, H, W, C] -> [N, rows.output, columns, stack_width]: for each row of windows, the pixels of
// each column that they cover. `fill` pads the image, and fills the width.
Value stacked_rows(Value x, const WindowAxis& rows, const Dim& columns, const Dim& column_pad,
                   Value fill) {
  Graph& graph = x.graph();
  const DType dtype = x.dtype();
  const Dims shape = {x.dim(0), rows.output, columns, stack_width(x, rows.size)};
  const auto number = [&](const Dim& dim) { return cast(dim_value(graph, dim), DType::int32); };
  const Value depth = iota(graph, shape[3], DType::int32);
  const Value row = coordinate(graph, {rows.output, 1, 1}, 0, DType::int32) * number(rows.stride) +
                    depth / number(x.dim(3)) * number(rows.dilation) - number(rows.pad);
  const Value column = coordinate(graph, {columns, 1}, 0, DType::int32) - number(column_pad);
  const Value inside = less(depth, number(x.dim(3) * rows.size)) & less_equal(0, row) &
                       less(row, number(x.dim(1))) & less_equal(0, column) &
                       less(column, number(x.dim(2)));
  // A gather reads what is stored, so a cast comes after it, unless a map can take it along.
  if (const Value source = under_view(x);
      is_map(source, Function::cast) && under_view(source.input(0)).as<Map>() == nullptr) {
    x = view(source.input(0), layout_of(x));
  }
  Dims spread = shape;
  spread.insert(spread.end(), x.shape().begin() + 1, x.shape().end());
  const Value images = broadcast_to(unsqueeze(unsqueeze(unsqueeze(x, 1), 1), 1), spread);
  const Values indices = {row, column, map(Function::rem, depth, number(x.dim(3)))};
  return copy(select(inside, cast(gather(images, indices, {.checked = false}), dtype), fill));
}

// With all of a window's rows in one stack, the image is stored several times over. Windows can
// share lower stacks, but the last one then `overhangs` unless its height divides the window's.
std::int64_t stack_height(Value x, const Window& window, bool overhangs) {
  // What a GEMM's step over 128 bytes costs, in bytes that are stored and read back.
  constexpr std::int64_t kStep = 16;
  const WindowAxis& down = window[0];
  const auto cost = [&](std::int64_t height) {
    const auto bytes = stack_width(x, height) * static_cast<std::int64_t>(size_of(x.dtype()));
    return bytes * window[1].stride +
           kStep * tiles_in(down.size, height) * tiles_in(bytes * window[1].size, 128);
  };
  std::int64_t best = down.size;
  for (std::int64_t height = down.size - 1; height > 0; --height) {
    const bool is_shared = height * down.dilation % down.stride == 0;
    if (is_shared && (overhangs || down.size % height == 0) && cost(height) < cost(best)) {
      best = height;
    }
  }
  return best;
}

// TMA takes half as long again over a line that falls one piece short of its 128 bytes.
std::int64_t columns_in_line(std::int64_t columns, std::int64_t bytes_each) {
  const std::int64_t full = tiles_in(columns * bytes_each, 128) * 128;
  return full % bytes_each == 0 && full - columns * bytes_each <= 16 ? full / bytes_each : columns;
}

}  // namespace

std::optional<Value> with_rows_in_channels(Value node, Value padding, const Target& target) {
  constexpr std::int64_t kFewChannels = 4;
  const Value image = node.input(0);
  const Conv& conv = *node.as<Conv>();
  const Window& window = conv.window;
  if (conv.groups != 1 || !image.dim(-1).is_constant() || image.dim(-1).hint() > kFewChannels ||
      window.size() != 2 || window[1].dilation != 1 || window[1].stride > window[1].size) {
    return std::nullopt;
  }
  const WindowAxis down = window[0];
  const WindowAxis across = window[1];
  // A zero weight stops any integer, but no infinity. Wider floats gain nothing by an overhang,
  // since arithmetic bounds them.
  const bool is_exact = is_integer(image.dtype());
  const auto element = static_cast<std::int64_t>(size_of(image.dtype()));
  const bool overhangs = is_exact || (target.mends_filler && element == 2);
  const std::int64_t height = stack_height(image, window, overhangs);
  const std::int64_t width = stack_width(image, height);
  const std::int64_t columns = overhangs && target.warpgroup_mma
                                   ? columns_in_line(across.size, width * element)
                                   : across.size;
  const std::int64_t taps = tiles_in(down.size, height);
  const std::int64_t step = taps == 1 ? 1 : height * down.dilation / down.stride;

  WindowAxis stacks = down;
  stacks.size = height;
  stacks.output = down.output + (taps - 1) * step;
  const Value x = stacked_rows(image, stacks, (across.output - 1) * across.stride + columns,
                               across.pad, padding);
  const Value weight =
      stacked_rows(node.input(1), {.size = height, .stride = height, .output = taps}, columns, 0,
                   scalar_like(node.input(1), 0));
  const Dim line = width * columns;
  Layout overlapping = Layout::dense(x.shape());
  overlapping.shape[2] = across.output;
  overlapping.strides[2] = width * across.stride;
  overlapping.shape[3] = line;

  Conv folded{{},
              {{.size = taps, .dilation = step, .output = down.output}, {.output = across.output}}};
  if (!is_exact && down.size % height != 0) {
    folded.filler.period = width;
    folded.filler.used = down.size % height * image.dim(3).hint();
  }
  if (!is_exact && columns > across.size) folded.filler.line = width * across.size;
  return contract(std::move(folded), view(x, std::move(overlapping)),
                  reshape(weight, {weight.dim(0), taps, 1, line}), node.dtype(), node.shape());
}

}  // namespace roost::gpu
