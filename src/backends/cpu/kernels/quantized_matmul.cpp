#include "backends/cpu/kernels/quantized_matmul.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "backends/cpu/expression/strided_copy.h"
#include "backends/cpu/kernels/chosen_matrices.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/kernels/staged.h"
#include "backends/cpu/simd/coded_gemm.h"
#include "backends/cpu/simd/panel_gemm.h"
#include "tensor/buffer.h"
#include "tensor/device_state.h"

namespace roost::cpu {
namespace {

constexpr std::int64_t kWordBytes = 4;
constexpr std::int64_t kTallestTask = 258;

/// The weights as panels. Each has its words, then its scales, and then any zero points.
class CodePanels {
 public:
  CodePanels(const Step& step, Symbols symbols)
      : CodePanels(ContractionOperands(step).b, symbols) {}

  std::int64_t width() const { return width_; }
  std::int64_t matrices() const { return codes_.extent().rows / columns_; }
  /// These two are of one matrix. Panels are numbered through all of them.
  std::int64_t columns() const { return columns_; }
  std::int64_t count() const { return divide_up(columns(), width_); }
  std::int64_t words() const { return shape_.blocks * shape_.block_words; }
  /// Of one panel.
  std::int64_t bytes() const {
    const std::int64_t zero_bytes = zero_points_ ? zero_points_->element_bytes() : 0;
    return round_up(zero_points_offset() + shape_.blocks * width_ * zero_bytes, kCacheLine);
  }
  /// A panel with no memory.
  const simd::CodePanel& shape() const { return shape_; }

  simd::CodePanel at(const std::byte* memory) const {
    simd::CodePanel panel = shape_;
    panel.words = memory;
    panel.scales = memory + scales_offset();
    if (zero_points_) panel.zero_points = memory + zero_points_offset();
    return panel;
  }

  void write(const Frame& frame, std::int64_t panel, std::byte* to) const {
    thread_local Scratch scratch;
    const std::int64_t column = panel % this->count() * width_;
    const std::int64_t line = panel / this->count() * columns_ + column;
    const std::int64_t count = std::min(width_, columns_ - column);
    if (count < width_) std::memset(to, 0, bytes());
    const auto transpose = [&](const Formula& part, std::int64_t size, std::int64_t offset) {
      const std::int64_t length = part.extent().columns;
      const Block lines = part.read(frame, {line, 0, {count, length}}, scratch);
      copy_strided({lines.data, size, lines.pitch}, {to + offset, width_ * size},
                   {length * part.element_bytes() / size, count}, size);
    };
    transpose(codes_, kWordBytes, 0);
    transpose(scales_, kBytes<float>, scales_offset());
    if (zero_points_) transpose(*zero_points_, zero_points_->element_bytes(), zero_points_offset());
  }

 private:
  CodePanels(const BasicFactor<Expression>& b, Symbols symbols)
      : codes_(as_lines(b.values, symbols)),
        scales_(as_lines(b.scales.value(), symbols)),
        columns_(b.values.shape.back().evaluate(symbols)) {
    const CodeFormat format = b.format.value();
    shape_ = {.bits = format.bits,
              .blocks = scales_.extent().columns,
              .block_words = format.block * format.bits / 8 / kWordBytes,
              .codebook = format.codebook};
    if (!b.zero_points) return;
    shape_.zero_points_are_bytes =
        zero_points_.emplace(as_lines(*b.zero_points, symbols)).element_bytes() == 1;
  }

  // With a row for each column of the weights.
  static Formula as_lines(const Expression& part, Symbols symbols) {
    return {part, symbols,
            part.shape.size() == 2 ? MatrixAxes{.rows = {1}, .columns = {0}}
                                   : MatrixAxes{.rows = {0, 2}, .columns = {1}},
            is_float(part.dtype()) ? Form::lanes : Form::stored};
  }

  std::int64_t scales_offset() const { return words() * width_ * kWordBytes; }
  std::int64_t zero_points_offset() const {
    return scales_offset() + shape_.blocks * width_ * kBytes<float>;
  }

  Formula codes_;
  Formula scales_;
  std::int64_t columns_;
  std::optional<Formula> zero_points_;
  simd::CodePanel shape_;
  std::int64_t width_ = simd::panel_width();
};

bool rounds_to_bytes(const MatMul& op) {
  // Whole vectors of floats, whose sum fits int32.
  constexpr std::int64_t kShortestBlock = 16;
  constexpr std::int64_t kLongestBlock = 1 << 16;
  const CodeFormat format = op.b_format.value();
  return op.accumulator == DType::int32 && !format.codebook && format.block % kShortestBlock == 0 &&
         format.block <= kLongestBlock && simd::multiplies_rounded_rows(format.bits);
}

class QuantizedMatMulKernel final : public Kernel {
 public:
  QuantizedMatMulKernel(const StepBinding& binding, const std::optional<ChosenMatrices>& chosen)
      : left_(binding, MatrixAxes::last(binding.step.shape.size())),
        right_(chosen ? chosen->stacked : binding.step, binding.symbols),
        packed_(binding.packed_weight),
        result_(Result::by_rows(binding)),
        batch_(binding.step.shape.size() == 2 ? 1
                                              : binding.step.shape[0].evaluate(binding.symbols)),
        rows_(binding.step.shape.end()[-2].evaluate(binding.symbols)),
        depth_(binding.step.inputs[0].shape.back().evaluate(binding.symbols)),
        rounds_(rounds_to_bytes(std::get<MatMul>(binding.step.op))) {
    constexpr double kMultipliesPerThread = 100'000;
    constexpr std::int64_t kWidestTask = 256;
    if (chosen)
      choices_.emplace(chosen->choices, binding.symbols, MatrixAxes{.rows = {0}}, Form::lanes);
    // With few rows, the time goes into reading the weights.
    const double work =
        static_cast<double>(batch_ * (rows_ + 2)) * static_cast<double>(depth_ * right_.columns());
    threads_ =
        static_cast<int>(std::clamp<double>(work / kMultipliesPerThread, 1, binding.threads));
    tiling_ = Tiling::quickest(
        {rows_, right_.count()},
        {.largest = {rounds_ ? kTallestTask / 2 : kTallestTask, kWidestTask / right_.width()},
         .row_overhead = 8,
         .column_overhead = 0.1,
         .batch = batch_,
         .threads = threads_});
  }

  void run(const RunContext& context) const override {
    const Staged::Matrix left = left_.fetch(context);
    const Rounded rounded = rounds_ ? round(context, left.block) : Rounded();
    parallel_for(threads_, batch_ * tiling_.count(), [&](std::int64_t task) {
      const std::int64_t gemm = task / tiling_.count();
      Tile share = tiling_[task % tiling_.count()];
      share.row += gemm * rows_;
      run_task(context, share, matrix_of(context, gemm), left.block, rounded.rows);
    });
  }

  std::string describe() const override {
    return fmt::format("{} gemm {}x{}x{}, {} codes of {} bits, {} tasks",
                       rounds_ ? "int8" : "float32", rows_, right_.columns(), depth_,
                       packed_ != nullptr ? "packed" : "computed", right_.shape().bits,
                       batch_ * tiling_.count());
  }

 private:
  struct Rounded {
    simd::RoundedRows rows;
    BufferPtr owner;
  };

  Rounded round(const RunContext& context, const Block& left) const {
    // An odd number of cache lines keeps the rows from competing for a few sets of the cache.
    const std::int64_t code_bytes = round_up(depth_, 2 * kCacheLine) + kCacheLine;
    const std::int64_t block_bytes = right_.shape().blocks * kBytes<simd::RoundedBlock>;
    const std::int64_t rows = batch_ * rows_;
    BufferPtr buffer = context.allocate(rows * (code_bytes + block_bytes));
    const simd::RoundedRows rounded{{buffer->data(), code_bytes},
                                    {buffer->data() + rows * code_bytes, block_bytes}};
    const Tiling tiling({rows, 1}, {kTaskElements / depth_, 1});
    parallel_for(threads_, tiling.count(), [&](std::int64_t task) {
      thread_local Scratch scratch;
      const Tile tile = tiling[task];
      for (std::int64_t row = tile.row; row < tile.row + tile.extent.rows; ++row)
        simd::round_row(left.row(row), right_.shape(), rounded.from(row), scratch.reserve(depth_));
    });
    return {rounded, std::move(buffer)};
  }

  std::int64_t matrix_of(const Frame& frame, std::int64_t gemm) const {
    if (!choices_) return gemm;
    std::array<std::byte, sizeof(std::int64_t)> lane{};
    choices_->write(frame, {.row = gemm, .extent = {1, 1}}, {lane.data()});
    const std::int64_t choice = choices_->element_bytes() == kBytes<std::int32_t>
                                    ? element<std::int32_t>(lane.data())
                                    : element<std::int64_t>(lane.data());
    return std::clamp<std::int64_t>(choice, 0, right_.matrices() - 1);
  }

  // The columns of `share` count panels.
  const std::byte* panels_of(const Frame& frame, const Tile& share, std::int64_t matrix) const {
    thread_local Scratch scratch;
    const std::int64_t first = matrix * right_.count() + share.column;
    if (packed_ != nullptr) return packed_ + first * right_.bytes();
    std::byte* to = scratch.reserve(share.extent.columns * right_.bytes());
    for (std::int64_t panel = 0; panel < share.extent.columns; ++panel)
      right_.write(frame, first + panel, to + panel * right_.bytes());
    return to;
  }

  // The groups of a mixture of experts are filled up with copies of one row, about half of all.
  std::int64_t distinct_rows(const Block& left, std::int64_t height) const {
    while (height > 1 &&
           std::memcmp(left.row(height - 1), left.row(height - 2), depth_ * kBytes<float>) == 0) {
      --height;
    }
    return height;
  }

  void run_task(const Frame& frame, const Tile& share, std::int64_t matrix, const Block& left,
                const simd::RoundedRows& rounded) const {
    thread_local Scratch scratch;
    const auto [height, count] = share.extent;
    const std::int64_t width = right_.width();
    const std::byte* panels = panels_of(frame, share, matrix);
    const MutableBlock sums = scratch.matrix({height, count * width}, kBytes<float>);
    const std::int64_t distinct = distinct_rows(left.from(share.row), height);
    for (std::int64_t index = 0; index < count; ++index) {
      const simd::CodePanel panel = right_.at(panels + index * right_.bytes());
      const MutableBlock to = sums.from(0, index * width * kBytes<float>);
      if (rounds_) {
        simd::multiply_rounded_rows(rounded.from(share.row), distinct, panel, to);
      } else if (rows_ == 1) {
        simd::multiply_row_by_codes(left.row(share.row), panel, to.data);
      } else {
        multiply_floats(left.from(share.row), distinct, panel, to);
      }
    }
    for (std::int64_t row = distinct; row < height; ++row)
      std::memcpy(sums.row(row), sums.row(distinct - 1), sums.pitch);
    const std::int64_t column = share.column * width;
    result_.store(frame,
                  {share.row, column, {height, std::min(count * width, right_.columns() - column)}},
                  sums);
  }

  // A slice of the panel at a time becomes floats. For few rows it stays in the first-level cache.
  void multiply_floats(const Block& left, std::int64_t height, const simd::CodePanel& panel,
                       MutableBlock to) const {
    constexpr std::int64_t kFewRows = 48;
    thread_local Scratch scratch;
    const std::int64_t per_word = 8 * kWordBytes / panel.bits;
    const std::int64_t depth = rows_ <= kFewRows ? 128 : 512;
    const MutableBlock slice = scratch.matrix({depth, right_.width()}, kBytes<float>);
    std::array<const std::byte*, kTallestTask> rows;  // NOLINT(*-member-init)
    for (std::int64_t row = 0; row < height; ++row) rows[row] = left.row(row);
    for (std::int64_t first = 0; first < depth_; first += depth) {
      const IndexMap::Run piece{.offset = first * kBytes<float>,
                                .length = std::min(depth, depth_ - first)};
      simd::dequantize_panel(panel, first / per_word, piece.length / per_word, slice.data);
      PanelGemm job{.rows = std::span(rows).first(height),
                    .pieces = {&piece, 1},
                    .panel = slice,
                    .columns = right_.width(),
                    .to = to};
      if (first > 0) job.finish.add(to);
      simd::multiply_panel(job);
    }
  }

  Staged left_;
  CodePanels right_;
  /// Null if the weights are not constants.
  const std::byte* packed_;
  /// Which matrix each GEMM of the batch takes, unless it is its own.
  std::optional<Formula> choices_;
  Result result_;
  std::int64_t batch_;
  /// Of one GEMM.
  std::int64_t rows_;
  std::int64_t depth_;
  /// Whether the left matrix is rounded to int8.
  bool rounds_;
  int threads_ = 1;
  Tiling tiling_;
};

}  // namespace

BufferPtr pack_codes(const Step& step, std::span<const Tensor> parts, int threads) {
  const CodePanels panels(step, {});
  const std::int64_t count = panels.matrices() * panels.count();
  const std::string form =
      fmt::format("cpu panels of {} codes of {} bits", panels.width(), panels.shape().bits);
  WeightKey key;
  std::vector<std::byte*> slots;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    const Expression& input = step.inputs[part + 1];
    const Access& access = *input.as_load();
    key =
        weight_key(parts[part].bytes(),
                   fmt::format("{} after {} {}: {} {} by {} at {}", form, key.low, key.high,
                               name_of(input.dtype()), to_string(input.shape),
                               to_string(access.layout.strides), to_string(access.layout.offset)));
    slots.resize(std::max<std::size_t>(slots.size(), access.slot + 1));
    slots[access.slot] = const_cast<std::byte*>(parts[part].bytes().data());
  }
  return host_device().state().weight(key, count * panels.bytes(), [&](std::byte* to) {
    parallel_for(threads, count, [&](std::int64_t panel) {
      panels.write({slots}, panel, to + panel * panels.bytes());
    });
  });
}

KernelPtr bind_quantized_matmul(const StepBinding& binding) {
  return std::make_unique<QuantizedMatMulKernel>(binding, chosen_matrices_of(binding.step));
}

}  // namespace roost::cpu
