#include "backends/cpu/kernels/winograd.h"

#include <algorithm>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/kernels/staged.h"
#include "backends/cpu/simd/panel_gemm.h"
#include "backends/cpu/simd/winograd.h"

namespace roost::cpu {
namespace {

using simd::kPatchSide;
using simd::kPatchStep;

constexpr int kTaps = 3;
constexpr int kWindow = kTaps * kTaps;
constexpr int kCells = kPatchSide * kPatchSide;
constexpr std::int64_t kFloat = kBytes<float>;
/// With these, a task's transformed inputs and products stay in the second-level cache.
constexpr std::int64_t kMostPatches = 54;
constexpr std::int64_t kMostFilters = 128;
constexpr std::int64_t kMostChannels = 512;

/// A matrix of channels by filters for each cell.
PanelLayout transformed_layout(std::int64_t channels, std::int64_t filters) {
  return {.matrices = kCells,
          .extent = {channels, filters},
          .width = even_panel_width(filters),
          .element_bytes = kFloat};
}

std::array<double, kPatchSide> transform_taps(double a, double b, double c) {
  return {a, (a + b + c) / 2, (a - b + c) / 2, c};
}

/// Filters are transformed a cache line at a time, because the lines of all the cells compete for
/// one set of the cache.
using FilterLine = std::array<float, kCacheLine / kFloat>;

std::array<FilterLine, kCells> transform_line(const std::array<FilterLine, kWindow>& taps) {
  std::array<FilterLine, kCells> cells;  // NOLINT(*-member-init)
  for (std::size_t index = 0; index < FilterLine().size(); ++index) {
    const auto row = [&](std::size_t y) {
      return transform_taps(taps[y * kTaps][index], taps[y * kTaps + 1][index],
                            taps[y * kTaps + 2][index]);
    };
    const std::array rows = {row(0), row(1), row(2)};
#pragma GCC unroll 4
    for (int x = 0; x < kPatchSide; ++x) {
      const auto column = transform_taps(rows[0][x], rows[1][x], rows[2][x]);
#pragma GCC unroll 4
      for (int y = 0; y < kPatchSide; ++y)
        cells[y * kPatchSide + x][index] = static_cast<float>(column[y]);
    }
  }
  return cells;
}

/// `taps` is a panel of the filters, with a row for each tap and channel.
void transform_filters(const Block& taps, const PanelLayout& layout, std::int64_t panel,
                       std::byte* to) {
  const Block by_tap{taps.data, layout.extent.rows * taps.pitch};
  const MutableBlock by_cell{to + layout.offset({.panel = panel}), layout.offset({.matrix = 1})};
  std::array<FilterLine, kWindow> lines{};
  const auto transform = [&](std::int64_t offset, auto bytes) {
    for (int tap = 0; tap < kWindow; ++tap)
      std::memcpy(lines[tap].data(), by_tap.row(tap) + offset, bytes);
    const std::array<FilterLine, kCells> cells = transform_line(lines);
    for (int cell = 0; cell < kCells; ++cell)
      std::memcpy(by_cell.row(cell) + offset, cells[cell].data(), bytes);
  };
  std::int64_t offset = 0;
  for (; offset + kCacheLine <= by_tap.pitch; offset += kCacheLine) {
    transform(offset, std::integral_constant<std::size_t, kCacheLine>());
  }
  if (offset < by_tap.pitch) transform(offset, by_tap.pitch - offset);
}

/// A matrix for each cell, with a row for each patch of a task.
struct CellMatrices {
  CellMatrices(Scratch& scratch, int cells, Extent extent)
      : pitch(round_up(extent.columns, kPanelPadding) * kFloat),
        // An odd number of cache lines keeps the cells of a patch in different sets of the cache.
        cell_pitch(extent.rows * pitch | kCacheLine),
        data(scratch.reserve(cells * cell_pitch)) {}

  MutableBlock cell(std::int64_t index) const { return {data + index * cell_pitch, pitch}; }

  std::int64_t pitch;
  std::int64_t cell_pitch;
  std::byte* data;
};

class WinogradKernel final : public Kernel {
 public:
  explicit WinogradKernel(const StepBinding& binding)
      : image_(Staged::image(binding)),
        result_(Result::by_rows(binding)),
        down_(sliding_axes(binding)[0]),
        across_(sliding_axes(binding)[1]),
        patches_{divide_up(down_.output, kPatchStep), divide_up(across_.output, kPatchStep)},
        layout_(transformed_layout(binding.step.inputs[1].shape.back().evaluate(binding.symbols),
                                   binding.step.shape.back().evaluate(binding.symbols))),
        filters_(binding.packed_weight),
        zeros_(layout_.extent.rows * kFloat) {
    const Extent whole{
        binding.step.shape[0].evaluate(binding.symbols) * patches_.rows * patches_.columns,
        layout_.count()};
    tiling_ = Tiling::quickest(whole, {.largest = {kMostPatches, kMostFilters / layout_.width},
                                       .row_overhead = 8,
                                       .column_overhead = 0.2,
                                       .threads = binding.threads});
  }

  void run(const RunContext& context) const override {
    const Staged::Matrix image = image_.fetch(context);

    parallel_for(context.threads, tiling_.count(), [&](std::int64_t task) {
      convolve(context, image.block, tiling_.by_columns(task));
    });
  }

  std::string describe() const override { return "Winograd F(2x2, 3x3) convolution"; }

 private:
  /// The first output pixel of a patch.
  struct Corner {
    std::int64_t image = 0;
    std::int64_t y = 0;
    std::int64_t x = 0;
  };

  /// Calls `visit(done, corner, count)` for the patches of a task that lie side by side.
  template <class Visit>
  void for_each_band(const Tile& task, const Visit& visit) const {
    for (std::int64_t done = 0; done < task.extent.rows;) {
      const std::int64_t band = (task.row + done) / patches_.columns;
      const std::int64_t first = (task.row + done) % patches_.columns;
      const std::int64_t count = std::min(patches_.columns - first, task.extent.rows - done);
      visit(done,
            Corner{band / patches_.rows, band % patches_.rows * kPatchStep, first * kPatchStep},
            count);
      done += count;
    }
  }

  simd::PatchRow patch_row(const Block& image, Corner corner, int row) const {
    const std::int64_t y = corner.y + row - down_.pad;
    simd::PatchRow pixels{};
    for (int column = 0; column < kPatchSide; ++column) {
      const std::int64_t x = corner.x + column - across_.pad;
      const bool inside = y >= 0 && y < down_.input && x >= 0 && x < across_.input;
      pixels[column] =
          inside ? image.row((corner.image * down_.input + y) * across_.input + x) : zeros_.data();
    }
    return pixels;
  }

  void transform_inputs(const Block& image, const Tile& task, int row,
                        const CellMatrices& to) const {
    struct Recipe {
      int first;
      int second;
      float sign;
    };
    constexpr std::array<Recipe, kPatchSide> kRecipes = {
        {{0, 2, -1}, {1, 2, 1}, {2, 1, -1}, {1, 3, -1}}};
    const Recipe recipe = kRecipes[row];
    for_each_band(task, [&](std::int64_t done, Corner corner, std::int64_t count) {
      for (std::int64_t patch = done; patch < done + count; ++patch, corner.x += kPatchStep) {
        simd::transform_patch_row({patch_row(image, corner, recipe.first),
                                   patch_row(image, corner, recipe.second), recipe.sign},
                                  layout_.extent.rows, {to.cell(0).row(patch), to.cell_pitch});
      }
    });
  }

  void multiply(const Block& inputs, const Tile& task, int cell, MutableBlock to) const {
    std::array<const std::byte*, kMostPatches> rows{};
    for (std::int64_t row = 0; row < task.extent.rows; ++row) rows[row] = inputs.row(row);
    const IndexMap::Run piece{0, layout_.extent.rows};
    for (std::int64_t index = 0; index < task.extent.columns; ++index) {
      const PanelSlice slice{cell, task.column + index, 0, piece.length};
      const PanelSlice next = index + 1 < task.extent.columns
                                  ? PanelSlice{cell, slice.panel + 1, 0, piece.length}
                                  : PanelSlice{(cell + 1) % kCells, task.column, 0, piece.length};
      simd::multiply_panel({.rows = std::span(rows).first(task.extent.rows),
                            .pieces = {&piece, 1},
                            .panel = {filters_ + layout_.offset(slice), layout_.pitch(slice.panel)},
                            .columns = layout_.columns(slice.panel),
                            .to = to.from(0, index * layout_.width * kFloat),
                            .upcoming = layout_.memory(filters_, next)});
    }
  }

  void convolve(const Frame& frame, const Block& image, const Tile& task) const {
    thread_local Scratch input_scratch;
    thread_local Scratch product_scratch;
    thread_local Scratch result_scratch;
    const std::int64_t first_filter = task.column * layout_.width;
    const std::int64_t filters =
        std::min(task.extent.columns * layout_.width, layout_.extent.columns - first_filter);
    const CellMatrices inputs(input_scratch, kPatchSide, {task.extent.rows, layout_.extent.rows});
    const CellMatrices products(product_scratch, kCells, {task.extent.rows, filters});
    for (int cell = 0; cell < kCells; ++cell) {
      if (cell % kPatchSide == 0) transform_inputs(image, task, cell / kPatchSide, inputs);
      multiply(inputs.cell(cell % kPatchSide), task, cell, products.cell(cell));
    }
    for_each_band(task, [&](std::int64_t done, Corner corner, std::int64_t count) {
      for (std::int64_t row = 0; row < kPatchStep && corner.y + row < down_.output; ++row) {
        const Tile tile{
            .row = (corner.image * down_.output + corner.y + row) * across_.output + corner.x,
            .column = first_filter,
            .extent = {std::min(count * kPatchStep, across_.output - corner.x), filters}};
        const MutableBlock to = result_.staging(frame, tile, result_scratch);
        simd::transform_products({products.cell(row * kPatchSide).from(done), products.cell_pitch,
                                  row == 0 ? 1.0F : -1.0F},
                                 to, tile.extent);
        result_.store(frame, tile, to);
      }
    });
  }

  Staged image_;
  Result result_;
  SlidingAxis down_;
  SlidingAxis across_;
  /// Of one image.
  Extent patches_;
  PanelLayout layout_;
  const std::byte* filters_;
  /// Stands for each pixel of the padding.
  std::vector<std::byte> zeros_;
  /// Patches by panels.
  Tiling tiling_;
};

}  // namespace

bool suits_winograd(const Step& step) {
  const auto* conv = std::get_if<Conv>(&step.op);
  if (conv == nullptr || conv->groups != 1 || conv->window.size() != 2 ||
      lane_type(step.dtype) != DType::float32) {
    return false;
  }
  std::int64_t patches = step.shape[0].hint();
  for (const WindowAxis& axis : conv->window) {
    if (axis.size != kTaps || axis.stride != 1 || axis.dilation != 1) return false;
    patches *= axis.output.hint() / kPatchStep;
  }
  // With few channels the transforms take the time, and with few patches the larger filters do.
  constexpr std::int64_t kFewest = 32;
  const std::int64_t channels = step.inputs[1].shape.back().hint();
  return std::min({patches, channels, step.shape.back().hint()}) >= kFewest &&
         channels <= kMostChannels;
}

std::shared_ptr<Buffer> pack_for_winograd(const Panels& filters, const WeightSource& source) {
  const auto [depth, count] = filters.layout().extent;
  const PanelLayout layout = transformed_layout(depth / kWindow, count);
  return source.pack("Winograd", layout, [&, depth = depth](const Frame& frame, std::byte* to) {
    parallel_for(source.threads, layout.count(), [&](std::int64_t panel) {
      Scratch scratch;
      std::byte* taps = scratch.reserve(depth * layout.pitch(panel));
      filters.write(frame, {.panel = panel, .depth = depth}, taps);
      transform_filters({taps, layout.pitch(panel)}, layout, panel, to);
    });
  });
}

KernelPtr bind_winograd(const StepBinding& binding) {
  return std::make_unique<WinogradKernel>(binding);
}

}  // namespace roost::cpu
