#include "backends/cpu/kernels/epilogue.h"

#include <algorithm>
#include <cmath>

namespace roost::cpu {
namespace {

/// A walk from the anchor through operations whose results nothing else reads.
class Chain {
 public:
  Chain(std::span<const Instruction> code, int anchor) : code_(code), end_(anchor) {}

  int end() const { return end_; }

  /// The other operand of the end's one reader, if they are this function and this opcode.
  const Instruction* next(Function function, Opcode opcode) const {
    const std::vector<int> found = readers();
    if (found.size() != 1 || !applies(found[0], function)) return nullptr;
    const std::vector<int>& operands = code_[found[0]].operands;
    const Instruction& other = code_[operands[operands[0] == end_ ? 1 : 0]];
    return other.opcode == opcode ? &other : nullptr;
  }

  void advance() {
    end_ = readers().front();
    is_forked_ = false;
  }

  /// Moves past `function` of the end and a number, if that is next.
  bool take(Function function, float& number) {
    const Instruction* literal = next(function, Opcode::literal);
    if (literal == nullptr || std::isnan(literal->literal.real)) return false;
    number = static_cast<float>(literal->literal.real);
    advance();
    return true;
  }

  /// If the second of the end's two readers is a product, overlooks it until `join`.
  bool fork() {
    const std::vector<int> found = readers();
    is_forked_ = found.size() == 2 && applies(found[1], Function::mul);
    if (is_forked_) product_ = found[1];
    return is_forked_;
  }

  /// Moves past the product that was overlooked, if that is next.
  bool join() {
    if (is_forked_ || readers() != std::vector{product_}) return false;
    advance();
    return true;
  }

 private:
  bool applies(int index, Function function) const {
    return code_[index].opcode == Opcode::apply && code_[index].function == function;
  }

  std::vector<int> readers() const {
    std::vector<int> found;
    for (int index = end_ + 1; index < std::ssize(code_); ++index) {
      for (const int operand : code_[index].operands) {
        if (operand == end_) found.push_back(index);
      }
    }
    if (is_forked_) found.pop_back();
    return found;
  }

  std::span<const Instruction> code_;
  int end_;
  int product_ = -1;
  bool is_forked_ = false;
};

std::vector<MatrixAccess> take_addends(Chain& chain, const Dims& dims, Symbols symbols) {
  const Shape shape = evaluate(dims, symbols);
  std::vector<MatrixAccess> addends;
  // One place is left for the kernel's partial sums.
  while (addends.size() + 1 < Finish().addends.size()) {
    const Instruction* load = chain.next(Function::add, Opcode::load);
    if (load == nullptr) break;
    MatrixAccess access = bind_access(*load, symbols, shape, MatrixAxes::last(shape.size()));
    if (!access.rows.is_linear() || !access.columns.is_contiguous(kBytes<float>)) break;
    addends.push_back(std::move(access));
    chain.advance();
  }
  return addends;
}

Activation take_activation(Chain& chain) {
  using Kind = Activation::Kind;
  Chain trial = chain;
  Activation activation;
  const bool gates = trial.fork();
  bool ramps = trial.take(Function::mul, activation.slope);
  ramps |= trial.take(Function::add, activation.offset);
  bool clamps = trial.take(Function::max, activation.low);
  clamps |= trial.take(Function::min, activation.high);
  if (gates ? !trial.join() : !ramps && !clamps) return {};
  activation.kind = ramps ? Kind::ramp : Kind::clamp;
  if (gates) activation.kind = Kind::gate;
  chain = trial;
  return activation;
}

}  // namespace

Epilogue split_epilogue(const Expression& result, Symbols symbols) {
  const std::vector<Instruction>& code = result.code;
  const auto is_anchor = [](const Instruction& each) { return each.opcode == Opcode::anchor; };
  Epilogue epilogue{.rest = result};
  if (std::count_if(code.begin(), code.end(), is_anchor) != 1) return epilogue;
  const auto anchor = std::find_if(code.begin(), code.end(), is_anchor);
  Chain chain(code, static_cast<int>(anchor - code.begin()));
  epilogue.addends = take_addends(chain, result.shape, symbols);
  if (is_float(anchor->dtype)) epilogue.activation = take_activation(chain);
  epilogue.rest.code[chain.end()] = *anchor;
  return epilogue;
}

}  // namespace roost::cpu
