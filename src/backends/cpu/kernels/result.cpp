#include "backends/cpu/kernels/result.h"

#include "backends/cpu/expression/lanes.h"
#include "backends/cpu/integer_gemm.h"
#include "backends/cpu/kernels/epilogue.h"

namespace roost::cpu {

Result::Result(const StepBinding& binding, const Expression& expression, const MatrixAxes& axes)
    : formula_(expression, binding.symbols, axes, Form::stored),
      slot_(binding.step.output),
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
  const MutableBlock whole{frame.slots[slot_], formula_.extent().columns * bytes};
  return {whole.row(tile.row) + tile.column * bytes, whole.pitch * tile.row_step};
}

MutableBlock Result::staging(const Frame& frame, const Tile& tile, Scratch& scratch) const {
  return lane_bytes_ == formula_.element_bytes() ? output(frame, tile)
                                                 : scratch.matrix(tile.extent, lane_bytes_);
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
  const MutableBlock to = output(frame, tile);
  if (is_plain_ && lanes.data == to.data) return;
  formula_.write(frame, tile, to, lanes);
}

}  // namespace roost::cpu
