#include "backends/cpu/kernels/result.h"

#include <algorithm>

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/expression/strided_copy.h"
#include "backends/cpu/integer_gemm.h"
#include "backends/cpu/kernels/epilogue.h"

namespace roost::cpu {
namespace {

MatrixAccess bind_destination(const StepBinding& binding, const MatrixAxes& axes,
                              const Formula& formula) {
  const Step& step = binding.step;
  if (!step.placement) {
    MatrixAccess dense{.slot = step.output};
    dense.rows.append(formula.extent().rows, formula.extent().columns * formula.element_bytes());
    dense.columns.append(formula.extent().columns, formula.element_bytes());
    return dense;
  }
  const std::size_t rank = step.placement->rank();
  return bind_access(
      {.opcode = Opcode::load, .dtype = step.result.dtype(), .access = step.destination()},
      binding.symbols, evaluate(step.placement->shape, binding.symbols),
      MatrixAxes::split(rank, axes.rows.empty() ? 0 : rank - step.placed_columns));
}

}  // namespace

Result::Result(const StepBinding& binding, const Expression& expression, const MatrixAxes& axes)
    : formula_(expression, binding.symbols, axes, Form::stored),
      destination_(bind_destination(binding, axes, formula_)),
      is_direct_(destination_.rows.is_linear() &&
                 destination_.columns.is_contiguous(formula_.element_bytes())),
      lane_bytes_(lane_bytes(binding.step.dtype)),
      is_plain_(expression.code.back().opcode == Opcode::anchor) {}

Result Result::by_rows(const StepBinding& binding) {
  const Expression& expression = binding.step.result;
  return {binding, expression, MatrixAxes::last(expression.shape.size())};
}

Result Result::flat(const StepBinding& binding) {
  const Expression& expression = binding.step.result;
  return {binding, expression, MatrixAxes::split(expression.shape.size(), 0)};
}

Result Result::after_finish(const StepBinding& binding) {
  const DType dtype = binding.step.dtype;
  if (dtype != DType::float32 && dtype != DType::int32) return by_rows(binding);
  Epilogue epilogue =
      split_epilogue(binding.step.result, binding.symbols, terms_per_word(binding.step) > 1);
  Result result(binding, epilogue.rest, MatrixAxes::last(epilogue.rest.shape.size()));
  result.addends_ = std::move(epilogue.addends);
  result.scale_ = std::move(epilogue.scale);
  result.unscaled_addends_ = epilogue.unscaled_addends;
  result.activation_ = epilogue.activation;
  return result;
}

MutableBlock Result::output(const Frame& frame, const Tile& tile) const {
  const std::int64_t bytes = formula_.element_bytes();
  const MutableBlock whole{frame.slots[destination_.slot] + destination_.offset,
                           destination_.rows.stride()};
  return {whole.row(tile.row) + tile.column * bytes, whole.pitch * tile.row_step};
}

MutableBlock Result::staging(const Frame& frame, const Tile& tile, Scratch& scratch) const {
  return stages_in_output() ? output(frame, tile) : scratch.matrix(tile.extent, lane_bytes_);
}

bool Result::finishes_in_memory() const {
  return stages_in_output() || std::ranges::any_of(addends_, [](const MatrixAccess& addend) {
           return addend.rows.stride() != 0;
         });
}

void Result::extend(Finish& finish, const Frame& frame, const Tile& tile) const {
  if (scale_) {
    const Block whole{frame.slots[scale_->slot] + scale_->offset, 0, scale_->columns.stride() == 0};
    finish.scale = whole.from(0, tile.column * kBytes<float>);
    finish.unscaled_addends = finish.addend_count + unscaled_addends_;
  }
  for (const MatrixAccess& addend : addends_) {
    const Block whole{frame.slots[addend.slot] + addend.offset, addend.rows.stride()};
    finish.add(whole.from(tile.row, tile.column * kBytes<float>));
  }
  finish.activation = activation_;
}

void Result::store(const Frame& frame, const Tile& tile, const Block& lanes) const {
  if (is_direct_) {
    const MutableBlock to = output(frame, tile);
    if (!is_plain_ || lanes.data != to.data) formula_.write(frame, tile, to, lanes);
    return;
  }
  if (is_plain_ && lane_bytes_ == formula_.element_bytes()) return scatter(frame, tile, lanes);
  thread_local Scratch scratch;
  const MutableBlock stored = scratch.matrix(tile.extent, formula_.element_bytes());
  formula_.write(frame, tile, stored, lanes);
  scatter(frame, tile, stored);
}

// The last axis of a placement is contiguous, and no such step skips rows.
void Result::scatter(const Frame& frame, const Tile& tile, const Block& stored) const {
  const std::int64_t bytes = formula_.element_bytes();
  const IndexMap& rows = destination_.rows;
  const IndexMap& columns = destination_.columns;
  const MutableBlock whole{frame.slots[destination_.slot] + destination_.offset, rows.stride()};
  rows.for_each_run(tile.row, tile.extent.rows, [&](std::int64_t row, IndexMap::Run down) {
    columns.for_each_run(
        tile.column, tile.extent.columns, [&](std::int64_t column, IndexMap::Run across) {
          copy_block(stored.from(row, column * bytes), whole.from(0, down.offset + across.offset),
                     {down.length, across.length}, bytes);
        });
  });
}

}  // namespace roost::cpu
