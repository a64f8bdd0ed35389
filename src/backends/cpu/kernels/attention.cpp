// Each task takes some queries of one head through the keys a block at a time, with a running
// softmax, so only one block of scores ever exists.
#include <algorithm>
#include <array>
#include <limits>

#include "backends/cpu/expression/functions.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/simd/panel_product.h"
#include "backends/cpu/simd/rows.h"

namespace roost::cpu {
namespace {

using simd::RunningSoftmax;

constexpr std::int64_t kMostQueries = 204;
constexpr std::int64_t kMostKeys = 256;
constexpr std::int64_t kFloat = kBytes<float>;

/// The inputs are [batch, head, position, feature].
const MatrixAxes kByPosition{{0, 1, 2}, {3}};
const MatrixAxes kByFeature{{0, 1, 3}, {2}};

/// to = left * the slice of `right`, plus what `to` holds if it accumulates.
struct Product {
  Block left;
  std::int64_t rows = 0;
  const Panels& right;
  PanelSlice slice;
  Target to;
  bool accumulates = false;
};

void multiply(const Frame& frame, const Product& job) {
  thread_local Scratch scratch;
  std::array<const std::byte*, kMostQueries> rows;  // NOLINT(*-member-init)
  for (std::int64_t row = 0; row < job.rows; ++row) rows[row] = job.left.row(row);
  const IndexMap::Run piece{0, job.slice.depth};
  PanelProduct product{.rows = std::span(rows).first(job.rows),
                       .pieces = {&piece, 1},
                       .panel = job.right.read(frame, job.slice, scratch),
                       .columns = job.right.layout().columns(job.slice.panel),
                       .to = job.to};
  if (job.accumulates) product.finish.add(job.to);
  simd::multiply_panel(product);
}

/// A row of the op's fifth input.
struct KeySpan {
  std::int32_t first = 0;
  std::int32_t end = 0;
  std::int32_t unbiased = 0;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const Binding& binding, const Shape& query, const Shape& value)
      : scale_(static_cast<float>(std::get<Attention>(binding.step.op).scale)),
        zero_masked_rows_(std::get<Attention>(binding.step.op).zero_masked_rows),
        keeps_nan_(std::get<Attention>(binding.step.op).keeps_nan),
        heads_(query[1]),
        group_(query[1] / value[1]),
        all_heads_(query[0] * query[1]),
        queries_(binding.step.inputs[0], binding.symbols, kByPosition, Form::lanes),
        keys_({binding.step.inputs[1], binding.symbols, kByFeature, Form::lanes},
              {{query[3], value[2]}, simd::panel_width()}),
        values_({binding.step.inputs[2], binding.symbols, kByPosition, Form::lanes},
                {{value[2], value[3]}, simd::panel_width()}),
        result_(Result::by_rows(binding)),
        length_(query[2]) {
    if (binding.step.inputs.size() > 3) {
      bias_.emplace(binding.step.inputs[3], binding.symbols, kByPosition, Form::lanes);
    }
    if (binding.step.inputs.size() > 4) {
      spans_.emplace(binding.step.inputs[4], binding.symbols, kByPosition, Form::stored);
    }
    // Each task transposes the keys again.
    tiling_ = Tiling::quickest({length_, 1}, {.largest = {kMostQueries, 1},
                                              .row_overhead = 24,
                                              .batch = all_heads_,
                                              .threads = binding.threads});
  }

  void run(const Context& context) const override {
    parallel_for(context.threads, all_heads_ * tiling_.count(), [&](std::int64_t task) {
      const Tile tile = tiling_[task % tiling_.count()];
      attend(context,
             {.head = task / tiling_.count(), .first = tile.row, .count = tile.extent.rows});
    });
  }

  std::string describe() const override { return "attention with a running softmax"; }

 private:
  struct Queries {
    /// Counted over the whole batch.
    std::int64_t head = 0;
    std::int64_t first = 0;
    std::int64_t count = 0;
  };

  // Plain spans give the bias sooner than the mask's expression does.
  Block read_bias(const Frame& frame, const Tile& tile, const Block& spans) const {
    thread_local Scratch scratch;
    const auto [rows, columns] = tile.extent;
    bool plain = spans_.has_value();
    bool clear = true;
    for (std::int64_t row = 0; plain && row < rows; ++row) {
      const auto span = element<KeySpan>(spans.row(row));
      plain = span.unbiased != 0;
      clear = clear && span.first <= tile.column && span.end >= tile.column + columns;
    }
    if (!plain) return bias_ ? bias_->read(frame, tile, scratch) : Block{};
    if (clear) return {};
    const Target bias = scratch.matrix(tile.extent, kFloat);
    for (std::int64_t row = 0; row < rows; ++row) {
      const auto span = element<KeySpan>(spans.row(row));
      auto* const line = reinterpret_cast<float*>(bias.row(row));
      const auto at = [&](std::int64_t key) {
        return line + std::clamp<std::int64_t>(key - tile.column, 0, tile.extent.columns);
      };
      std::fill_n(line, columns, -std::numeric_limits<float>::infinity());
      std::fill(at(span.first), at(span.end), 0.0F);
    }
    return bias;
  }

  void attend(const Frame& frame, const Queries& queries) const {
    thread_local Scratch query_scratch;
    thread_local Scratch score_scratch;
    thread_local Scratch span_scratch;
    thread_local Scratch sum_scratch;
    const auto [features, key_count] = keys_.layout().extent;
    const std::int64_t rows = queries.count;
    const std::int64_t input_row = queries.head * length_ + queries.first;
    const Block query = queries_.read(frame, {input_row, 0, {rows, features}}, query_scratch);
    const Tile tile{
        .row = (queries.head / heads_ * length_ + queries.first) * heads_ + queries.head % heads_,
        .extent = {rows, values_.layout().extent.columns},
        .row_step = heads_};
    const Target sums = sum_scratch.matrix(tile.extent, kFloat);
    std::array<RunningSoftmax, kMostQueries> running;
    const auto rescale = [&](Elementwise loop, const float& first_factor) {
      const std::array<Block, 2> operands = {
          sums, {reinterpret_cast<const std::byte*>(&first_factor), kBytes<RunningSoftmax>, true}};
      loop(operands.data(), sums, tile.extent);
    };

    const std::int64_t width = keys_.layout().width;
    const Block spans =
        spans_ ? spans_->read(frame, {input_row, 0, {rows, 3}}, span_scratch) : Block{};
    std::int64_t begin = spans_ ? key_count : 0;
    std::int64_t end = spans_ ? 0 : key_count;
    for (std::int64_t row = 0; spans_ && row < rows; ++row) {
      const auto span = element<KeySpan>(spans.row(row));
      begin = std::min(begin, span.first / width * width);
      end = std::max(end, std::min(round_up(span.end, width), key_count));
    }
    for (std::int64_t first = begin; first == begin || first < end; first += kMostKeys) {
      const Extent block{rows, std::min(kMostKeys, end - first)};
      const Target scores =
          score_scratch.matrix({rows, round_up(block.columns, kPanelPadding)}, kFloat);
      for (std::int64_t key = 0; key < block.columns; key += width) {
        const PanelSlice slice{queries.head / group_, (first + key) / width, 0, features};
        multiply(frame, {query, rows, keys_, slice, scores.from(0, key * kFloat)});
      }
      const Block bias = read_bias(frame, {input_row, first, block}, spans);
      simd::weigh_scores(scores, block, scale_, bias, running.data());
      if (first > begin) rescale(multiply_, running[0].correction);
      for (std::int64_t panel = 0; panel < values_.layout().count(); ++panel) {
        const PanelSlice slice{queries.head / group_, panel, first, block.columns};
        multiply(frame, {scores, rows, values_, slice, sums.from(0, panel * width * kFloat),
                         first > begin});
      }
    }
    if (key_count > 0) rescale(divide_, running[0].total);
    for (std::int64_t row = 0; zero_masked_rows_ && row < rows; ++row) {
      if (keeps_nan_ ? running[row].total == 0 : !(running[row].total > 0))
        std::fill_n(sums.row(row), tile.extent.columns * kFloat, std::byte{0});
    }
    result_.store(frame, tile, sums);
  }

  float scale_;
  bool zero_masked_rows_;
  bool keeps_nan_;
  std::int64_t heads_;
  /// The heads of the queries that share one of the keys.
  std::int64_t group_;
  std::int64_t all_heads_;
  Formula queries_;
  Panels keys_;
  Panels values_;
  std::optional<Formula> bias_;
  std::optional<Formula> spans_;
  Result result_;
  /// The queries of a head, and how they are cut into tasks.
  std::int64_t length_;
  Tiling tiling_;
  Elementwise multiply_ = function_loop(Function::mul, DType::float32);
  Elementwise divide_ = function_loop(Function::div, DType::float32);
};

}  // namespace

KernelPtr bind_attention(const Binding& binding) {
  const std::vector<Expression>& inputs = binding.step.inputs;
  return std::make_unique<AttentionKernel>(binding, evaluate(inputs[0].shape, binding.symbols),
                                           evaluate(inputs[2].shape, binding.symbols));
}

}  // namespace roost::cpu
