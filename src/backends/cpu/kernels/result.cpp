#include "backends/cpu/kernels/result.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/expression/lanes.h"

namespace roost::cpu {
namespace {

/// Follows the operations that the anchor goes through before anything else reads it.
class Chain {
 public:
  explicit Chain(const Expression& expression) : expression_(expression) {
    const auto& code = expression.code;
    const auto is_anchor = [](const Instruction& each) { return each.opcode == Opcode::anchor; };
    if (std::count_if(code.begin(), code.end(), is_anchor) == 1) {
      end_ = static_cast<int>(std::find_if(code.begin(), code.end(), is_anchor) - code.begin());
    }
    start_ = end_;
  }

  /// The other operand, if the one reader of the chain's end is this function, and if that operand
  /// has this opcode.
  const Instruction* next(Function function, Opcode opcode) const {
    const std::optional<int> reader = sole_reader();
    if (!reader) return nullptr;
    const Instruction& step = expression_.code[*reader];
    if (step.opcode != Opcode::apply || step.function != function) return nullptr;
    const Instruction& other = expression_.code[step.operands[step.operands[0] == end_ ? 1 : 0]];
    return other.opcode == opcode ? &other : nullptr;
  }

  void advance() { end_ = sole_reader().value_or(end_); }

  /// The expression, with the chain's end as its anchor.
  Expression rest() const {
    Expression rest = expression_;
    if (end_ != start_) rest.code[end_] = expression_.code[start_];
    return rest;
  }

 private:
  std::optional<int> sole_reader() const {
    std::optional<int> reader;
    for (int index = 0; index < std::ssize(expression_.code); ++index) {
      for (const int operand : expression_.code[index].operands) {
        if (operand != end_) continue;
        if (reader) return std::nullopt;
        reader = index;
      }
    }
    return reader;
  }

  const Expression& expression_;
  int start_ = -1;
  int end_ = -1;
};

std::optional<float> take_bound(Chain& chain, Function function) {
  const Instruction* bound = chain.next(function, Opcode::literal);
  if (bound == nullptr || std::isnan(bound->literal.real)) return std::nullopt;
  chain.advance();
  return static_cast<float>(bound->literal.real);
}

}  // namespace

Result::Result(const Binding& binding, const Expression& expression, const MatrixAxes& axes)
    : formula_(expression, binding.symbols, axes, Form::stored),
      slot_(binding.step.output),
      lane_bytes_(lane_bytes(binding.step.dtype)),
      is_plain_(expression.code.back().opcode == Opcode::anchor) {}

Result Result::by_rows(const Binding& binding) {
  const Expression& expression = binding.step.result;
  return {binding, expression, MatrixAxes::last(expression.shape.size())};
}

Result Result::flat(const Binding& binding) {
  const Expression& expression = binding.step.result;
  return {binding, expression, MatrixAxes::split(expression.shape.size(), 0)};
}

Result Result::after_finish(const Binding& binding) {
  if (binding.step.dtype != DType::float32) return by_rows(binding);
  const Expression& expression = binding.step.result;
  const MatrixAxes axes = MatrixAxes::last(expression.shape.size());
  const Shape shape = evaluate(expression.shape, binding.symbols);
  Chain chain(expression);
  std::vector<MatrixAccess> addends;
  // One place is left for the kernel's partial sums.
  while (addends.size() + 1 < Finish().addends.size()) {
    const Instruction* load = chain.next(Function::add, Opcode::load);
    if (load == nullptr) break;
    MatrixAccess access = bind_access(*load, binding.symbols, shape, axes);
    if (!access.rows.is_linear() || !access.columns.is_contiguous(kBytes<float>)) break;
    addends.push_back(std::move(access));
    chain.advance();
  }
  const std::optional<float> low = take_bound(chain, Function::max);
  const std::optional<float> high = take_bound(chain, Function::min);

  Result result(binding, chain.rest(), axes);
  result.addends_ = std::move(addends);
  result.low_ = low;
  result.high_ = high;
  return result;
}

Target Result::output(const Frame& frame, const Tile& tile) const {
  const std::int64_t bytes = formula_.element_bytes();
  const Target whole{frame.slots[slot_], formula_.extent().columns * bytes};
  return {whole.row(tile.row) + tile.column * bytes, whole.pitch * tile.row_step};
}

Target Result::staging(const Frame& frame, const Tile& tile, Scratch& scratch) const {
  return lane_bytes_ == formula_.element_bytes() ? output(frame, tile)
                                                 : scratch.matrix(tile.extent, lane_bytes_);
}

void Result::extend(Finish& finish, const Frame& frame, const Tile& tile) const {
  for (const MatrixAccess& addend : addends_) {
    const Block whole{frame.slots[addend.slot] + addend.offset, addend.rows.stride()};
    finish.add(whole.from(tile.row, tile.column * kBytes<float>));
  }
  finish.low = low_;
  finish.high = high_;
}

void Result::store(const Frame& frame, const Tile& tile, const Block& lanes) const {
  const Target to = output(frame, tile);
  if (is_plain_ && lanes.data == to.data) return;
  formula_.write(frame, tile, to, lanes);
}

}  // namespace roost::cpu
