#include "backends/cpu/kernels/gemm.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/integer_gemm.h"
#include "backends/cpu/simd/gemv.h"
#include "backends/cpu/simd/word_gemm.h"

namespace roost::cpu {
namespace {

constexpr std::int64_t kDepthBlock = 512;
constexpr std::int64_t kTallestTask = 258;
/// A right matrix up to this size stays in the cache while the left one streams past.
constexpr std::int64_t kCachedRightBytes = 384 << 10;
constexpr std::int64_t kCachedResultElements = 8192;
/// A few microseconds of multiplications: less is not worth another thread.
constexpr std::int64_t kMultipliesPerThread = 100'000;

/// For float64 and for integers, which wrap alike whether signed or not.
template <class T>
void multiply_plainly(const PanelGemm& job) {
  std::vector<T> sums(job.columns);
  for (std::int64_t row = 0; row < std::ssize(job.rows); ++row) {
    std::fill(sums.begin(), sums.end(), T{});
    const auto add = [&](T factor, const std::byte* terms) {
      for (std::int64_t column = 0; column < job.columns; ++column) {
        sums[column] += factor * element<T>(terms, column);
      }
    };
    std::int64_t depth = 0;
    for (const IndexMap::Run& piece : job.pieces) {
      for (std::int64_t index = 0; index < piece.length; ++index) {
        add(element<T>(job.rows[row] + piece.offset, index), job.panel.row(depth++));
      }
    }
    for (int index = 0; index < job.finish.addend_count; ++index) {
      add(1, job.finish.addends.at(index).row(row));
    }
    std::memcpy(job.to.row(row), sums.data(), sums.size() * sizeof(T));
  }
}

PanelMultiplier multiplier_for(const Step& step) {
  if (const int terms = terms_per_word(step); terms > 1) return simd::word_multiplier(terms);
  switch (contraction_of(step.op)->accumulator) {
    case DType::float32: return simd::multiply_panel;
    case DType::float64: return multiply_plainly<double>;
    case DType::int32:
    case DType::uint32: return multiply_plainly<std::uint32_t>;
    default: return multiply_plainly<std::uint64_t>;
  }
}

}  // namespace

GemmKernel::GemmKernel(const StepBinding& binding, Staged left, Panels right, GemmGeometry geometry)
    : left_(std::move(left)),
      right_(std::move(right)),
      geometry_(std::move(geometry)),
      result_(Result::after_finish(binding)),
      dtype_(terms_per_word(binding.step) > 1 ? binding.step.inputs[1].dtype()
                                              : contraction_of(binding.step.op)->accumulator),
      element_bytes_(lane_bytes(binding.step.dtype)),
      multiply_(multiplier_for(binding.step)),
      is_gemv_(geometry_.left_rows.size() == 1 && dtype_ == DType::float32 && right_.is_packed()) {
  cut_depth();
  cut_tasks(binding.threads);
  tasks_compute_left_ = tasks_should_compute_left();
}

void GemmKernel::cut_depth() {
  const std::int64_t block_depth = even_piece(depth(), kDepthBlock, 16);
  const IndexMap& map = geometry_.left_depth;
  for (std::int64_t first = 0; first == 0 || first < depth(); first += block_depth) {
    DepthBlock block{first, std::min(block_depth, depth() - first)};
    for (std::int64_t done = 0; done < block.depth; done += block.pieces.back().length) {
      const std::int64_t limit = map.stride() == element_bytes_ ? block.depth - done : 1;
      block.pieces.push_back(map.run(first + done, limit));
    }
    blocks_.push_back(std::move(block));
  }
}

// So many rows of the result stay in the first-level cache.
std::int64_t GemmKernel::cached_height() const {
  return std::clamp(
      round_up(kCachedResultElements / right_.layout().extent.columns, simd::kPanelRows),
      4 * simd::kPanelRows, kTallestTask);
}

void GemmKernel::cut_tasks(int threads) {
  const std::int64_t batches = geometry_.left_matrices.size();
  const std::int64_t rows = geometry_.left_rows.size();
  const std::int64_t right_size = depth() * right_.layout().extent.columns;
  // With few rows, the time goes into reading the right matrix.
  const double work = static_cast<double>(batches * (rows + 8)) * static_cast<double>(right_size);
  threads_ = static_cast<int>(std::clamp<double>(work / kMultipliesPerThread, 1, threads));

  const bool right_stays = right_.is_packed() && right_bytes() <= kCachedRightBytes;
  // Each task reads its panels again, which costs as much as this many more rows.
  const double rereading = right_.is_packed() ? 8 : 24;
  // A GEMV needs several panels in a task to fetch them at full speed.
  const double column_overhead = is_gemv_ ? 1 : right_stays ? 0.4 : 0.1;
  tiling_ = Tiling::quickest({rows, right_.layout().count()},
                             {.largest = {right_stays ? cached_height() : kTallestTask,
                                          (right_stays ? 1024 : 256) / right_.layout().width},
                              .row_overhead = right_stays ? 3 : rereading,
                              .column_overhead = column_overhead,
                              .batch = batches,
                              .threads = threads_});
  tasks_ = batches * tiling_.count();
  panels_vary_fastest_ = right_stays;
}

// That saves a trip to memory and a wait for all threads, but tasks side by side repeat the work.
bool GemmKernel::tasks_should_compute_left() const {
  constexpr std::int64_t kCachedLeftBytes = 512 << 10;
  constexpr std::int64_t kRepeatsPerThread = 4 * kTaskElements;
  const Formula* formula = left_.row_formula();
  if (formula == nullptr || tasks_ == 0 || depth() == 0 || geometry_.left_matrices.size() != 1)
    return false;
  const auto [rows, columns] = formula->extent();
  const IndexMap& read = geometry_.left_rows;
  return read.size() == rows && read.is_contiguous(left_.pitch()) &&
         geometry_.left_depth.is_contiguous(element_bytes_) &&
         depth() * element_bytes_ == left_.pitch() &&
         tiling_[0].extent.rows * left_.pitch() <= kCachedLeftBytes &&
         (tiling_.counts().columns - 1) * rows * columns * formula->operation_count() <=
             threads_ * kRepeatsPerThread;
}

GemmKernel::Share GemmKernel::share(std::int64_t task) const {
  const std::int64_t index = task % tiling_.count();
  return {.batch = task / tiling_.count(),
          .tile = panels_vary_fastest_ ? tiling_[index] : tiling_.by_columns(index),
          .next = task + 1 < tasks_ ? std::optional(task + 1) : std::nullopt};
}

PanelSlice GemmKernel::slice(const Share& share, std::size_t block, std::int64_t panel) const {
  return {.matrix = geometry_.right_matrices.offset(share.batch),
          .panel = share.tile.column + panel,
          .first = blocks_[block].first,
          .depth = blocks_[block].depth};
}

// The weights of a model do not fit the cache, so each slice is fetched during the one before.
std::span<const std::byte> GemmKernel::after(const Share& current, std::size_t block,
                                             std::int64_t panel) const {
  if (panel + 1 < current.tile.extent.columns) {
    return right_.packed(slice(current, block, panel + 1));
  }
  if (block + 1 < blocks_.size()) return right_.packed(slice(current, block + 1, 0));
  if (current.next) return right_.packed(slice(share(*current.next), 0, 0));
  return {};
}

// Only whole panels are alike.
std::int64_t GemmKernel::panels_at_once(const Share& share, std::int64_t panel) const {
  if (!is_gemv_) return 1;
  const std::int64_t whole = right_.layout().extent.columns / right_.layout().width;
  const std::int64_t left = std::min(share.tile.extent.columns, whole - share.tile.column) - panel;
  return std::max<std::int64_t>(left, 1);
}

void GemmKernel::find_rows(const Frame& frame, const std::byte* left, const Share& share,
                           std::span<const std::byte*> rows) const {
  const std::int64_t height = std::ssize(rows);
  if (left == nullptr && tasks_compute_left_) {
    thread_local Scratch scratch;
    const Formula& formula = *left_.row_formula();
    const Block computed =
        formula.read(frame, {share.tile.row, 0, {height, formula.extent().columns}}, scratch);
    for (std::int64_t row = 0; row < height; ++row) rows[row] = computed.row(row);
    return;
  }
  left += geometry_.left_matrices.offset(share.batch);
  geometry_.left_rows.for_each_run(
      share.tile.row, height, [&](std::int64_t done, IndexMap::Run run) {
        for (std::int64_t index = 0; index < run.length; ++index) {
          rows[done + index] = left + run.offset + index * geometry_.left_rows.stride();
        }
      });
}

void GemmKernel::run_share(const Frame& frame, const std::byte* left, const Share& current) const {
  thread_local Scratch panel_scratch;
  thread_local Scratch result_scratch;
  const auto [height, panels] = current.tile.extent;

  std::array<const std::byte*, kTallestTask> rows;  // NOLINT(*-member-init)
  find_rows(frame, left, current, std::span(rows).first(height));

  const std::int64_t width = right_.layout().width;
  const Tile tile{
      .row = current.batch * geometry_.result_step.rows + current.tile.row,
      .column = current.batch * geometry_.result_step.columns + current.tile.column * width,
      .extent = {height,
                 (panels - 1) * width + right_.layout().columns(current.tile.column + panels - 1)}};
  const MutableBlock sums = result_.staging(frame, tile, result_scratch);
  const bool is_cold = current.result_is_cold && result_.finishes_in_memory();
  for (std::size_t block = 0; block < blocks_.size(); ++block) {
    for (std::int64_t panel = 0, count = 0; panel < panels; panel += count) {
      count = panels_at_once(current, panel);
      const PanelSlice part = slice(current, block, panel);
      PanelGemm job{.rows = std::span(rows).first(height),
                    .pieces = blocks_[block].pieces,
                    .panel = right_.read(frame, part, panel_scratch),
                    .columns = right_.layout().columns(part.panel),
                    .to = sums.from(0, panel * width * element_bytes_),
                    .upcoming = after(current, block, panel),
                    .result_is_cold = is_cold};
      if (block > 0) job.finish.add(job.to);
      if (block + 1 == blocks_.size()) {
        result_.extend(job.finish, frame, {tile.row, tile.column + panel * width});
      }
      if (count > 1) {
        simd::multiply_row(job, count, right_.layout().offset({.panel = 1}));
      } else {
        multiply_(job);
      }
    }
  }
  result_.store(frame, tile, sums);
}

void GemmKernel::run(const RunContext& context) const {
  const Staged::Matrix left = tasks_compute_left_ ? Staged::Matrix() : left_.fetch(context);
  parallel_for(threads_, tasks_,
               [&](std::int64_t task) { run_share(context, left.block.data, share(task)); });
}

void GemmKernel::run_rows(const Frame& frame, const std::byte* left, Range rows,
                          bool result_is_cold) const {
  const std::int64_t height = cached_height();
  for (std::int64_t row = rows.first; row < rows.end(); row += height) {
    const Extent extent{std::min(height, rows.end() - row), right_.layout().count()};
    run_share(frame, left,
              {.tile = {.row = row, .extent = extent}, .result_is_cold = result_is_cold});
  }
}

std::string GemmKernel::describe() const {
  return fmt::format("{} gemm {}x{}x{}, {} panels, {} tasks{}", name_of(dtype_),
                     geometry_.left_rows.size(), right_.layout().extent.columns,
                     depth() * right_.terms(), right_.is_packed() ? "packed" : "computed", tasks_,
                     tasks_compute_left_ ? ", input computed by each"
                     : left_.is_copied() ? ", staged input"
                                         : "");
}

}  // namespace roost::cpu
