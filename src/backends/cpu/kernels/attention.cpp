// Each task takes some queries of one head through the keys a block at a time, with a running
// softmax, so only one block of scores ever exists.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "backends/cpu/expression/functions.h"
#include "backends/cpu/expression/strided_copy.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/simd/panel_gemm.h"
#include "backends/cpu/simd/rows.h"

namespace roost::cpu {
namespace {

using simd::OnlineSoftmax;

constexpr std::int64_t kMostQueries = 204;
constexpr std::int64_t kMostKeys = 256;
constexpr std::int64_t kFloat = kBytes<float>;

/// The inputs are [batch, head, position, feature].
const MatrixAxes kByPosition{{0, 1, 2}, {3}};
const MatrixAxes kByFeature{{0, 1, 3}, {2}};

/// to = left * panel, plus what `to` holds if it accumulates.
struct SliceGemm {
  Block left;
  std::int64_t rows = 0;
  Block panel;
  /// Of the panel.
  Extent extent;
  MutableBlock to;
  bool accumulates = false;
};

void multiply(const SliceGemm& job) {
  std::array<const std::byte*, kMostQueries> rows;  // NOLINT(*-member-init)
  for (std::int64_t row = 0; row < job.rows; ++row) rows[row] = job.left.row(row);
  const IndexMap::Run piece{0, job.extent.rows};
  PanelGemm gemm{.rows = std::span(rows).first(job.rows),
                 .pieces = {&piece, 1},
                 .panel = job.panel,
                 .columns = job.extent.columns,
                 .to = job.to};
  if (job.accumulates) gemm.finish.add(job.to);
  simd::multiply_panel(gemm);
}

/// A row of the spans.
struct KeySpan {
  std::int32_t first = 0;
  std::int32_t end = 0;
  std::int32_t unbiased = 0;
};

/// Keys that follow each other, and so do their rows in the key and the value.
struct KeyRun {
  /// From the start of the range that was asked for.
  std::int64_t offset = 0;
  std::int64_t row = 0;
  std::int64_t count = 0;
};

class AttentionKernel final : public Kernel {
 public:
  AttentionKernel(const StepBinding& binding, const AttentionOperands<Expression>& in,
                  const Shape& query, const Shape& value)
      : op_(in.op),
        scale_(static_cast<float>(in.op.scale)),
        hiding_bias_(static_cast<float>(hiding_bias(binding.step.dtype))),
        heads_(query[1]),
        group_(query[1] / value[1]),
        all_heads_(query[0] * query[1]),
        queries_(in.query, binding.symbols, kByPosition, Form::lanes),
        keys_({in.key, binding.symbols, kByFeature, Form::lanes},
              {{query[3], value[2]}, simd::panel_width()}),
        values_({in.value, binding.symbols, kByPosition, Form::lanes},
                {{value[2], value[3]}, simd::panel_width()}),
        result_(Result::by_rows(binding)),
        length_(query[2]),
        key_count_(in.pages != nullptr ? in.pages->shape[1].evaluate(binding.symbols) : value[2]),
        joins_heads_((in.pages != nullptr || in.spans != nullptr) && length_ == 1 &&
                     group_ <= kMostQueries),
        skips_masked_(in.bias != nullptr && in.op.skips_masked) {
    if (in.bias != nullptr) bias_.emplace(*in.bias, binding.symbols, kByPosition, Form::lanes);
    if (in.spans != nullptr) spans_.emplace(*in.spans, binding.symbols, kByPosition, Form::stored);
    if (in.sinks != nullptr) sinks_.emplace(*in.sinks, binding.symbols, kByPosition, Form::lanes);
    if (in.pages != nullptr) {
      pages_.emplace(*in.pages, binding.symbols, MatrixAxes::last(2), Form::stored);
    }
    if (skips_masked_ || pages_) {
      key_rows_.emplace(in.key, binding.symbols, kByPosition, Form::lanes);
      value_rows_.emplace(in.value, binding.symbols, kByPosition, Form::lanes);
    }
    // Each task transposes the keys again.
    tiling_ = Tiling::quickest({length_, 1}, {.largest = {kMostQueries, 1},
                                              .row_overhead = 24,
                                              .batch = all_heads_,
                                              .threads = binding.threads});
  }

  void run(const RunContext& context) const override {
    if (joins_heads_) {
      return parallel_for(context.threads, all_heads_ / group_, [&](std::int64_t task) {
        attend(context, {.head = task * group_, .count = group_});
      });
    }
    parallel_for(context.threads, all_heads_ * tiling_.count(), [&](std::int64_t task) {
      const Tile tile = tiling_[task % tiling_.count()];
      attend(context,
             {.head = task / tiling_.count(), .first = tile.row, .count = tile.extent.rows});
    });
  }

  std::string describe() const override { return pages_ ? "paged attention" : "flash attention"; }

 private:
  struct Queries {
    /// Counted over the whole batch.
    std::int64_t head = 0;
    std::int64_t first = 0;
    std::int64_t count = 0;
  };

  std::int64_t key_head(std::int64_t head) const {
    return (pages_ ? head % heads_ : head) / group_;
  }
  std::int64_t stored_rows() const { return keys_.layout().extent.columns; }

  // Of `count` keys from `first` on.
  template <class Visit>
  void visit_runs(const Frame& frame, std::int64_t head, std::int64_t first, std::int64_t count,
                  const Visit& visit) const {
    if (!pages_) return visit(KeyRun{0, first, count});
    thread_local Scratch scratch;
    const std::byte* pages = pages_->read(frame, {head / heads_, first, {1, count}}, scratch).data;
    const auto row_of = [&](std::int64_t key) {
      return std::clamp<std::int64_t>(element<std::int32_t>(pages, key), 0, stored_rows() - 1);
    };
    for (KeyRun run; run.offset < count; run.offset += run.count) {
      run = {run.offset, row_of(run.offset), 1};
      while (run.offset + run.count < count &&
             row_of(run.offset + run.count) == run.row + run.count) {
        ++run.count;
      }
      visit(run);
    }
  }

  // A column for each key. Without pages, `first` starts a panel.
  Block key_panel(const Frame& frame, std::int64_t head, std::int64_t first, Extent extent) const {
    thread_local Scratch scratch;
    thread_local Scratch row_scratch;
    if (!pages_) {
      return keys_.read(frame, {key_head(head), first / keys_.layout().width, 0, extent.rows},
                        scratch);
    }
    const MutableBlock panel =
        scratch.matrix({extent.rows, round_up(extent.columns, kPanelPadding)}, kFloat);
    // Stale bits in the padding could be subnormal, and so slow.
    if (extent.columns % kPanelPadding != 0) std::memset(panel.data, 0, extent.rows * panel.pitch);
    visit_runs(frame, head, first, extent.columns, [&](const KeyRun& run) {
      const Tile tile{key_head(head) * stored_rows() + run.row, 0, {run.count, extent.rows}};
      const Block rows = key_rows_->read(frame, tile, row_scratch);
      copy_strided({rows.data, kFloat, rows.pitch}, panel.from(0, run.offset * kFloat),
                   {extent.rows, run.count}, kFloat);
    });
    return panel;
  }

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
    const MutableBlock bias = scratch.matrix(tile.extent, kFloat);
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

  void weigh(MutableBlock scores, Extent extent, const Block& bias, OnlineSoftmax* running) const {
    if (op_.cap > 0) {
      const auto factor = static_cast<float>(op_.scale / op_.cap);
      const std::array<Block, 2> operands = {
          scores, {reinterpret_cast<const std::byte*>(&factor), 0, true}};
      multiply_(operands.data(), scores, extent);
      tanh_(operands.data(), scores, extent);
    }
    for (std::int64_t row = 0; op_.masks_replace && bias.data != nullptr && row < extent.rows;
         ++row) {
      auto* const line = reinterpret_cast<float*>(scores.row(row));
      for (std::int64_t key = 0; key < extent.columns; ++key) {
        line[key] = element<float>(bias.row(row), key) <= hiding_bias_ ? 0 : line[key];
      }
    }
    simd::weigh_scores(scores, extent, op_.cap > 0 ? static_cast<float>(op_.cap) : scale_, bias,
                       running);
  }

  // `position` counts the queries of all heads.
  void add_sink(const Frame& frame, std::int64_t position, OnlineSoftmax& running) const {
    thread_local Scratch scratch;
    if (!sinks_ || running.total == 0) return;
    const auto sink = element<float>(sinks_->read(frame, {position, 0, {1, 1}}, scratch).data);
    running.total += std::exp(sink - running.peak);
  }

  /// One query, whose result goes to `sums`.
  struct Row {
    std::int64_t head = 0;
    /// Among the queries of all heads.
    std::int64_t position = 0;
    const std::byte* query = nullptr;
    std::span<float> sums;
  };

  // A masked key that is not finite spoils the GEMMs, even with no weight. This never reads one.
  // It gives the total of the weights.
  float attend_to_unmasked(const Frame& frame, const Row& row) const {
    thread_local Scratch scratch[3];
    const std::int64_t features = keys_.layout().extent.rows;
    const std::int64_t count = key_count_;
    const auto line = [&](const Formula& all, std::int64_t key, Scratch& space) {
      std::int64_t stored = key_head(row.head) * stored_rows();
      visit_runs(frame, row.head, key, 1, [&](const KeyRun& run) { stored += run.row; });
      return all.read(frame, {stored, 0, {1, all.extent().columns}}, space).data;
    };
    const std::byte* bias = bias_->read(frame, {row.position, 0, {1, count}}, scratch[0]).data;
    OnlineSoftmax running;
    std::fill(row.sums.begin(), row.sums.end(), 0.0F);
    for (std::int64_t key = 0; key < count && !std::isnan(running.total); ++key) {
      if (element<float>(bias, key) == -std::numeric_limits<float>::infinity()) continue;
      const std::byte* k = line(*key_rows_, key, scratch[1]);
      float weight = 0;
      for (std::int64_t i = 0; i < features; ++i) {
        weight += element<float>(row.query, i) * element<float>(k, i);
      }
      weigh({reinterpret_cast<std::byte*>(&weight)}, {1, 1}, {bias + key * kFloat}, &running);
      const std::byte* v = line(*value_rows_, key, scratch[2]);
      for (std::int64_t i = 0; i < std::ssize(row.sums); ++i) {
        row.sums[i] = row.sums[i] * running.correction + weight * element<float>(v, i);
      }
    }
    add_sink(frame, row.position, running);
    for (float& sum : row.sums) sum /= running.total;
    return running.total;
  }

  void attend(const Frame& frame, const Queries& queries) const {
    thread_local Scratch query_scratch;
    thread_local Scratch score_scratch;
    thread_local Scratch span_scratch;
    thread_local Scratch sum_scratch;
    thread_local Scratch value_scratch;
    const std::int64_t features = keys_.layout().extent.rows;
    const std::int64_t rows = queries.count;
    const std::int64_t input_row = queries.head * length_ + queries.first;
    const Block query = queries_.read(frame, {input_row, 0, {rows, features}}, query_scratch);
    const Tile tile{
        .row = (queries.head / heads_ * length_ + queries.first) * heads_ + queries.head % heads_,
        .extent = {rows, values_.layout().extent.columns},
        .row_step = joins_heads_ ? 1 : heads_};
    const MutableBlock sums = sum_scratch.matrix(tile.extent, kFloat);
    std::array<OnlineSoftmax, kMostQueries> running;
    const auto rescale = [&](Elementwise loop, const float& first_factor) {
      const std::array<Block, 2> operands = {
          sums, {reinterpret_cast<const std::byte*>(&first_factor), kBytes<OnlineSoftmax>, true}};
      loop(operands.data(), sums, tile.extent);
    };

    const std::int64_t width = keys_.layout().width;
    const Block spans =
        spans_ ? spans_->read(frame, {input_row, 0, {rows, 3}}, span_scratch) : Block{};
    std::int64_t begin = spans_ ? key_count_ : 0;
    std::int64_t end = spans_ ? 0 : key_count_;
    const std::int64_t unit = pages_ ? 1 : width;
    for (std::int64_t row = 0; spans_ && row < rows; ++row) {
      const auto span = element<KeySpan>(spans.row(row));
      begin = std::min(begin, span.first / unit * unit);
      end = std::max(end, std::min(round_up(span.end, unit), key_count_));
    }
    for (std::int64_t first = begin; first == begin || first < end; first += kMostKeys) {
      const Extent block{rows, std::min(kMostKeys, end - first)};
      const MutableBlock scores =
          score_scratch.matrix({rows, round_up(block.columns, kPanelPadding)}, kFloat);
      for (std::int64_t key = 0; key < block.columns; key += width) {
        const Extent extent{features, std::min(width, block.columns - key)};
        multiply({query, rows, key_panel(frame, queries.head, first + key, extent), extent,
                  scores.from(0, key * kFloat)});
      }
      const Block bias = read_bias(frame, {input_row, first, block}, spans);
      weigh(scores, block, bias, running.data());
      if (first > begin) rescale(multiply_, running[0].correction);
      visit_runs(frame, queries.head, first, block.columns, [&](const KeyRun& run) {
        for (std::int64_t panel = 0; panel < values_.layout().count(); ++panel) {
          const PanelSlice slice{key_head(queries.head), panel, run.row, run.count};
          multiply({scores.from(0, run.offset * kFloat), rows,
                    values_.read(frame, slice, value_scratch),
                    Extent{run.count, values_.layout().columns(panel)},
                    sums.from(0, panel * width * kFloat), first + run.offset > begin});
        }
      });
    }
    for (std::int64_t row = 0; row < rows; ++row) add_sink(frame, input_row + row, running[row]);
    if (key_count_ > 0) rescale(divide_, running[0].total);
    for (std::int64_t row = 0; row < rows; ++row) {
      const std::span line(reinterpret_cast<float*>(sums.row(row)), tile.extent.columns);
      float total = running[row].total;
      if (skips_masked_ && total != 0 &&
          !std::ranges::all_of(line, [](float x) { return std::isfinite(x); })) {
        total = attend_to_unmasked(frame, {queries.head, input_row + row, query.row(row), line});
      }
      if (op_.zero_masked_rows && (op_.keeps_nan ? total == 0 : !(total > 0))) {
        std::fill(line.begin(), line.end(), 0.0F);
      }
    }
    result_.store(frame, tile, sums);
  }

  Attention op_;
  float scale_;
  float hiding_bias_;
  std::int64_t heads_;
  /// The heads of the queries that share one of the keys.
  std::int64_t group_;
  std::int64_t all_heads_;
  Formula queries_;
  Panels keys_;
  Panels values_;
  std::optional<Formula> bias_;
  std::optional<Formula> spans_;
  std::optional<Formula> pages_;
  std::optional<Formula> sinks_;
  /// Only with pages, or if masked keys are skipped.
  std::optional<Formula> key_rows_;
  std::optional<Formula> value_rows_;
  Result result_;
  /// The queries of a head, and how they are cut into tasks.
  std::int64_t length_;
  Tiling tiling_;
  std::int64_t key_count_;
  /// A task takes the one query of all the heads that share a head of the keys.
  bool joins_heads_;
  bool skips_masked_;
  Elementwise multiply_ = function_loop(Function::mul, DType::float32);
  Elementwise tanh_ = function_loop(Function::tanh, DType::float32);
  Elementwise divide_ = function_loop(Function::div, DType::float32);
};

}  // namespace

KernelPtr bind_attention(const StepBinding& binding) {
  const AttentionOperands in(binding.step);
  return std::make_unique<AttentionKernel>(binding, in, evaluate(in.query.shape, binding.symbols),
                                           evaluate(in.value.shape, binding.symbols));
}

}  // namespace roost::cpu
