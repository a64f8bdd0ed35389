// Every reduction is a balanced tree of elementwise loops, so sums are pairwise. The tree depends
// on the shapes alone.
#include <algorithm>
#include <bit>

#include "backends/cpu/expression/functions.h"
#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/expression/strided_copy.h"
#include "backends/cpu/kernels/combiner.h"
#include "backends/cpu/kernels/kernel.h"
#include "backends/cpu/kernels/result.h"
#include "backends/cpu/range.h"
#include "backends/cpu/simd/rows.h"
#include "tensor/buffer.h"

namespace roost::cpu {
namespace {

/// How many elements are folded at a time.
constexpr std::int64_t kLeafElements = 4096;
constexpr std::int64_t kLeavesPerTask = kTaskElements / kLeafElements;
/// Long reductions are cut into chunks until there are this many tasks.
constexpr std::int64_t kEnoughTasks = 64;

/// Which way the terms of one output lie in a block.
enum class Direction : std::uint8_t { along_rows, down_columns };

/// Reduces a block to a row of outputs. Each pass folds the second half of the terms on the first.
void fold(const Combiner& combiner, Block block, Extent extent, Direction direction,
          std::byte* to) {
  thread_local Scratch scratch;
  const std::int64_t bytes = combiner.element_bytes();
  const bool along = direction == Direction::along_rows;
  const auto with_terms = [&](std::int64_t terms) {
    return along ? Extent{extent.rows, terms} : Extent{terms, extent.columns};
  };
  const auto from_term = [&](auto matrix, std::int64_t term) {
    return along ? matrix.from(0, term * bytes) : matrix.from(term);
  };
  std::int64_t terms = along ? extent.columns : extent.rows;
  const MutableBlock work = scratch.matrix(with_terms(divide_up(terms, 2)), bytes);
  for (; terms > 1; terms -= terms / 2, block = work) {
    const std::int64_t pairs = terms / 2;
    combiner.combine(block, from_term(block, terms - pairs), work, with_terms(pairs));
    if (terms % 2 != 0) {
      copy_block(from_term(block, pairs), from_term(work, pairs), with_terms(1), bytes);
    }
  }
  copy_strided({block.data, 0, along ? block.pitch : bytes}, {to},
               {1, along ? extent.rows : extent.columns}, bytes);
}

class ReduceKernel final : public Kernel {
 public:
  explicit ReduceKernel(const StepBinding& binding)
      : op_(std::get<Reduce>(binding.step.op)),
        dtype_(binding.step.dtype),
        combiner_(op_.reduction, dtype_),
        input_(bind_input(binding, Direction::along_rows)),
        result_(Result::flat(binding)),
        outputs_(input_.extent().rows),
        terms_(input_.extent().columns) {
    constexpr std::int64_t kVector = 16;
    constexpr std::int64_t kWidest = 256;
    if (terms_ < kVector ? outputs_ > terms_ : input_.transposes() && outputs_ >= 4) {
      direction_ = Direction::down_columns;
      input_ = bind_input(binding, direction_);
      group_ = std::min(outputs_, kWidest);
    } else {
      group_ = std::clamp<std::int64_t>(kLeafElements / std::max(terms_, kVector), 1, outputs_);
    }
    leaf_ = kLeafElements / group_;
    const std::int64_t chunks = divide_up(kEnoughTasks, divide_up(outputs_, group_));
    chunk_ = std::max(kLeavesPerTask * leaf_, round_up(divide_up(terms_, chunks), leaf_));
  }

  void run(const RunContext& context) const override {
    const Tiling tiling({std::max<std::int64_t>(terms_, 1), outputs_}, {chunk_, group_});
    const std::int64_t chunks = tiling.counts().rows;
    const std::int64_t groups = tiling.counts().columns;
    const std::int64_t bytes = combiner_.element_bytes();
    BufferPtr buffer;
    MutableBlock partials;
    if (chunks > 1) {
      buffer = context.allocate(chunks * outputs_ * bytes);
      partials = {buffer->data(), outputs_ * bytes};
      parallel_for(context.threads, tiling.count(), [&](std::int64_t task) {
        const Tile tile = tiling[task];
        reduce(context, {tile.column, tile.extent.columns}, {tile.row, tile.extent.rows},
               partials.row(task / groups) + tile.column * bytes);
      });
    }
    // A few partial results take less time to fold than to hand to other threads.
    const bool is_little_left = chunks > 1 && chunks * outputs_ <= kTaskElements;
    parallel_for(is_little_left ? 1 : context.threads, groups, [&](std::int64_t group) {
      thread_local Scratch scratch;
      Tile tile = tiling.at(0, group);
      tile.extent.rows = 1;
      const MutableBlock to = result_.staging(context, tile, scratch);
      if (chunks > 1) {
        fold(combiner_, partials.from(0, tile.column * bytes), {chunks, tile.extent.columns},
             Direction::down_columns, to.data);
      } else {
        reduce(context, {tile.column, tile.extent.columns}, {0, terms_}, to.data);
      }
      if (op_.reduction == Reduction::mean) divide_by_count(to, tile.extent);
      result_.store(context, tile, to);
    });
  }

  std::string describe() const override {
    return direction_ == Direction::along_rows ? "pairwise reduction along rows"
                                               : "pairwise reduction down columns";
  }

 private:
  Formula bind_input(const StepBinding& binding, Direction direction) const {
    const Expression& input = binding.step.inputs[0];
    auto axes = MatrixAxes::split(input.shape.size(), input.shape.size() - op_.axis_count);
    if (direction == Direction::down_columns) std::swap(axes.rows, axes.columns);
    return {input, binding.symbols, axes, Form::lanes};
  }

  void reduce(const Frame& frame, Range outputs, Range terms, std::byte* to) const {
    if (terms.count == 0) return combiner_.clear({to}, {1, outputs.count});
    thread_local Scratch scratch;
    const std::int64_t depth = std::bit_width(static_cast<std::uint64_t>(terms.count));
    descend(frame, outputs, terms, {to},
            scratch.matrix({depth, outputs.count}, combiner_.element_bytes()));
  }

  /// `stack` has a row for each level of the tree below this one.
  void descend(const Frame& frame, Range outputs, Range terms, MutableBlock to,
               MutableBlock stack) const {
    if (terms.count > leaf_) {
      const std::int64_t half = round_up(terms.count / 2, leaf_);
      descend(frame, outputs, {terms.first, half}, to, stack);
      descend(frame, outputs, {terms.first + half, terms.count - half}, stack, stack.from(1));
      return combiner_.combine(to, stack, to, {1, outputs.count});
    }
    thread_local Scratch scratch;
    const Tile tile = direction_ == Direction::along_rows
                          ? Tile{outputs.first, terms.first, {outputs.count, terms.count}}
                          : Tile{terms.first, outputs.first, {terms.count, outputs.count}};
    const Block leaf = input_.read(frame, tile, scratch);
    // A max or a min is the same in any order, so it needs no tree.
    const bool largest = op_.reduction == Reduction::max;
    if (direction_ == Direction::along_rows && lane_type(dtype_) == DType::float32 &&
        (largest || op_.reduction == Reduction::min)) {
      return simd::extremes(leaf, to.data, tile.extent, largest);
    }
    fold(combiner_, leaf, tile.extent, direction_, to.data);
  }

  void divide_by_count(MutableBlock sums, Extent extent) const {
    std::array<std::byte, 8> count{};
    store_scalar(lane_type(dtype_), Scalar::of_integer(terms_), count.data());
    const std::array<Block, 2> operands = {sums, Block{.data = count.data(), .uniform = true}};
    function_loop(Function::div, dtype_)(operands.data(), sums, extent);
  }

  Reduce op_;
  DType dtype_;
  Combiner combiner_;
  Formula input_;
  Result result_;
  std::int64_t outputs_;
  std::int64_t terms_;
  Direction direction_ = Direction::along_rows;
  /// The outputs of one task; the terms of one leaf of the tree; the terms of one task.
  std::int64_t group_ = 1;
  std::int64_t leaf_ = 1;
  std::int64_t chunk_ = 1;
};

}  // namespace

KernelPtr bind_reduce(const StepBinding& binding) {
  return std::make_unique<ReduceKernel>(binding);
}

}  // namespace roost::cpu
