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

  /// Moves past a cast to this dtype, if that is next.
  bool take_cast(DType dtype) {
    const std::vector<int> found = readers();
    if (found.size() != 1 || !applies(found[0], Function::cast) || code_[found[0]].dtype != dtype)
      return false;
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

/// The matrix that the end is next combined with by `function`, if its rows are evenly spaced.
std::optional<MatrixAccess> next_matrix(const Chain& chain, Function function, const Shape& shape,
                                        Symbols symbols) {
  const Instruction* load = chain.next(function, Opcode::load);
  if (load == nullptr) return std::nullopt;
  MatrixAccess access = bind_access(*load, symbols, shape, MatrixAxes::last(shape.size()));
  return access.rows.is_linear() ? std::optional(std::move(access)) : std::nullopt;
}

void take_addends(Chain& chain, const Shape& shape, Symbols symbols,
                  std::vector<MatrixAccess>& addends) {
  // One place is left for the kernel's partial sums.
  while (addends.size() + 1 < Finish().addends.size()) {
    std::optional<MatrixAccess> access = next_matrix(chain, Function::add, shape, symbols);
    if (!access || !access->columns.is_contiguous(kBytes<float>)) break;
    addends.push_back(std::move(*access));
    chain.advance();
  }
}

std::optional<MatrixAccess> take_scale(Chain& chain, const Shape& shape, Symbols symbols) {
  Chain trial = chain;
  if (!trial.take_cast(DType::float32)) return std::nullopt;
  std::optional<MatrixAccess> scale = next_matrix(trial, Function::mul, shape, symbols);
  if (!scale || scale->rows.stride() != 0 ||
      (scale->columns.stride() != 0 && scale->columns.stride() != kBytes<float>)) {
    return std::nullopt;
  }
  trial.advance();
  chain = trial;
  return scale;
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

Epilogue split_epilogue(const Expression& result, Symbols symbols, bool may_scale) {
  const std::vector<Instruction>& code = result.code;
  const auto is_anchor = [](const Instruction& each) { return each.opcode == Opcode::anchor; };
  Epilogue epilogue{.rest = result};
  if (std::count_if(code.begin(), code.end(), is_anchor) != 1) return epilogue;
  const auto anchor = std::find_if(code.begin(), code.end(), is_anchor);
  Chain chain(code, static_cast<int>(anchor - code.begin()));
  const Shape shape = evaluate(result.shape, symbols);
  take_addends(chain, shape, symbols, epilogue.addends);
  if (may_scale) epilogue.scale = take_scale(chain, shape, symbols);
  if (epilogue.scale) {
    epilogue.unscaled_addends = static_cast<int>(epilogue.addends.size());
    take_addends(chain, shape, symbols, epilogue.addends);
  }
  if (is_float(code[chain.end()].dtype)) epilogue.activation = take_activation(chain);
  epilogue.rest.code[chain.end()] = {.opcode = Opcode::anchor, .dtype = code[chain.end()].dtype};
  return epilogue;
}

}  // namespace roost::cpu
