#include "backends/cpu/expression/code.h"

#include <algorithm>
#include <optional>

#include "backends/cpu/expression/chains.h"
#include "backends/cpu/expression/conversions.h"
#include "backends/cpu/expression/functions.h"
#include "backends/cpu/expression/lanes.h"
#include "graph/quantized/integer_range.h"

namespace roost::cpu {
namespace {

using Kind = Operation::Kind;
using Links = std::vector<simd::Link>;

/// The x in cast(min(max(x, lowest), highest)) from float32 to a byte. Every quantization ends so,
/// and one link does it all.
std::optional<int> saturated_operand(const Expression& expression, const Instruction& cast) {
  const auto applies = [](const Instruction& instruction, Function function) {
    return instruction.opcode == Opcode::apply && instruction.function == function;
  };
  const std::optional<IntegerRange> range = byte_range(cast.dtype);
  if (!range || !applies(cast, Function::cast)) return std::nullopt;
  int operand = cast.operands[0];
  for (const auto& [function, end] :
       {std::pair(Function::min, range->high), std::pair(Function::max, range->low)}) {
    const Instruction& clamp = expression.code[operand];
    if (!applies(clamp, function) || clamp.dtype != DType::float32) return std::nullopt;
    const Instruction& bound = expression.code[clamp.operands[1]];
    if (bound.opcode != Opcode::literal || bound.literal.real != static_cast<double>(end))
      return std::nullopt;
    operand = clamp.operands[0];
  }
  return operand;
}

std::vector<bool> needed_instructions(const Expression& expression) {
  std::vector<bool> needed(expression.code.size());
  needed.back() = true;
  for (std::size_t index = needed.size(); index-- > 0;) {
    if (!needed[index]) continue;
    if (const std::optional<int> source = saturated_operand(expression, expression.code[index])) {
      needed[*source] = true;
      continue;
    }
    for (const int operand : expression.code[index].operands) needed[operand] = true;
  }
  return needed;
}

class Translator {
 public:
  Translator(const Expression& expression, Symbols symbols)
      : expression_(expression), rank_(expression.shape.size()), symbols_(symbols) {
    values_.reserve(expression.code.size());
    code_.operations.reserve(expression.code.size() + 2);
    const std::vector<bool> needed = needed_instructions(expression);
    for (std::size_t index = 0; index < needed.size(); ++index) {
      values_.push_back(needed[index] ? emit(expression.code[index]) : Forms{});
    }
  }

  Code finish(Form form) && {
    const int result = form == Form::stored ? stored(values_.back()) : lanes(values_.back());
    code_.operations.resize(result + 1);
    join_chains(code_, expression_.shape);
    assign_scratch();
    return std::move(code_);
  }

 private:
  static constexpr int kAbsent = -1;

  /// The operations that give an instruction's result in each form.
  struct Forms {
    DType dtype = DType::float32;
    int stored = kAbsent;
    int lanes = kAbsent;
  };

  int push(const Operation& operation) {
    code_.operations.push_back(operation);
    return static_cast<int>(code_.operations.size()) - 1;
  }

  int push_unary(Elementwise loop, int operand, DType result, Links links = {}) {
    return push({.element_bytes = bytes_of(result),
                 .operands = {operand},
                 .operand_count = 1,
                 .loop = loop,
                 .links = std::move(links)});
  }

  int push_access(Operation operation, const Instruction& instruction) {
    operation.access = static_cast<int>(code_.accesses.size());
    code_.accesses.push_back(&instruction);
    return push(operation);
  }

  int stored(Forms& value) {
    if (value.stored != kAbsent) return value.stored;
    if (lane_type(value.dtype) == value.dtype) return value.lanes;
    return value.stored = push_unary(narrowing_loop(value.dtype), value.lanes, value.dtype);
  }

  int lanes(Forms& value) {
    if (value.lanes != kAbsent) return value.lanes;
    const DType lane = lane_type(value.dtype);
    if (lane == value.dtype) return value.stored;
    return value.lanes = push_unary(widening_loop(value.dtype), value.stored, lane,
                                    links_of_cast(value.dtype, lane));
  }

  /// Lanes that have been through the dtype's own width.
  Forms narrowed(DType dtype, int wide) {
    Forms value{.dtype = dtype, .lanes = wide};
    return {.dtype = dtype, .stored = stored(value)};
  }

  /// The result of arithmetic: integers wrap at once, but floats keep their extra precision.
  Forms computed(DType dtype, int wide) {
    return is_integer(dtype) ? narrowed(dtype, wide) : Forms{.dtype = dtype, .lanes = wide};
  }

  Forms literal(DType dtype, Scalar value) {
    const DType lane = lane_type(dtype);
    Operation operation{.kind = Kind::literal, .element_bytes = bytes_of(lane)};
    // Going through the dtype wraps an integer, and makes a bool 0 or 1.
    if (!is_float(dtype)) {
      store_scalar(dtype, value, operation.literal.data());
      value = load_scalar(dtype, operation.literal.data());
    }
    store_scalar(lane, value, operation.literal.data());
    return {.dtype = dtype, .lanes = push(operation)};
  }

  Forms cast(Forms& value, DType to) {
    if (value.dtype == DType::float64 && is_float(to) && lane_type(to) != to) {
      return {.dtype = to, .stored = push_unary(float64_narrowing_loop(to), lanes(value), to)};
    }
    int wide = lanes(value);
    if (to == DType::boolean || lane_type(to) != lane_type(value.dtype)) {
      wide = push_unary(
          cast_loop(value.dtype, to), wide, lane_type(to),
          to == DType::boolean ? Links() : links_of_cast(lane_type(value.dtype), lane_type(to)));
    }
    return to == DType::boolean ? computed(to, wide) : narrowed(to, wide);
  }

  Forms gather(const Instruction& instruction) {
    const Layout& layout = instruction.access.layout;
    const std::int64_t element_bytes = bytes_of(instruction.dtype);
    const auto axis_of = [&](std::size_t index) -> GatherAxis {
      return {.size = layout.shape[rank_ + index].evaluate(symbols_),
              .stride_bytes = layout.strides[rank_ + index].evaluate(symbols_) * element_bytes,
              .check = instruction.check};
    };
    Operation read{.kind = Kind::gather, .element_bytes = element_bytes, .operand_count = 1};
    if (instruction.operands.size() == 1 && axis_of(0).size > 0) {
      read.kind = Kind::take;
      read.operands = {lanes(values_[instruction.operands[0]])};
      read.axis = axis_of(0);
      return {.dtype = instruction.dtype, .stored = push_access(read, instruction)};
    }
    int offsets = literal(DType::int64, {}).lanes;
    for (std::size_t index = 0; index < instruction.operands.size(); ++index) {
      Forms indices = cast(values_[instruction.operands[index]], DType::int64);
      const GatherAxis axis = axis_of(index);
      offsets = push({.kind = Kind::displace,
                      .element_bytes = kBytes<std::int64_t>,
                      .operands = {offsets, lanes(indices)},
                      .operand_count = 2,
                      .axis = axis});
      // There is nothing to read, not even at a clamped index.
      if (axis.size == 0) return literal(instruction.dtype, {});
    }
    read.operands = {offsets};
    return {.dtype = instruction.dtype, .stored = push_access(read, instruction)};
  }

  Forms apply(const Instruction& instruction) {
    if (const std::optional<int> source = saturated_operand(expression_, instruction)) {
      const DType dtype = instruction.dtype;
      const simd::Link link = dtype == DType::int8 ? simd::Link::to_int8 : simd::Link::to_uint8;
      return {.dtype = dtype,
              .stored = push_unary(nullptr, lanes(values_[*source]), dtype, {link})};
    }
    Forms& last = values_[instruction.operands.back()];
    switch (instruction.function) {
      case Function::copy: return last;
      case Function::cast: return cast(last, instruction.dtype);
      case Function::bitcast: return {.dtype = instruction.dtype, .stored = stored(last)};
      default: break;
    }
    Operation operation{.element_bytes = lane_bytes(instruction.dtype),
                        .loop = function_loop(instruction.function, last.dtype),
                        .links = links_of(instruction.function, lane_type(last.dtype))};
    for (const int operand : instruction.operands) {
      operation.operands.at(operation.operand_count++) = lanes(values_[operand]);
    }
    return computed(instruction.dtype, push(operation));
  }

  Forms emit(const Instruction& instruction) {
    const DType dtype = instruction.dtype;
    switch (instruction.opcode) {
      case Opcode::load: {
        const Operation load{.kind = Kind::load, .element_bytes = bytes_of(dtype)};
        return {.dtype = dtype, .stored = push_access(load, instruction)};
      }
      case Opcode::index: {
        const Operation index{.kind = Kind::index, .element_bytes = kBytes<std::int64_t>};
        Forms positions{.dtype = DType::int64, .lanes = push_access(index, instruction)};
        return cast(positions, dtype);
      }
      case Opcode::gather: return gather(instruction);
      case Opcode::literal: return literal(dtype, instruction.literal);
      case Opcode::dim:
        return literal(dtype, Scalar::of_integer(instruction.dim.evaluate(symbols_)));
      case Opcode::anchor:
        return computed(dtype, push({.kind = Kind::anchor, .element_bytes = lane_bytes(dtype)}));
      case Opcode::apply: break;
    }
    return apply(instruction);
  }

  /// Reuses each tile after its last reader, so that few are in the cache at once.
  void assign_scratch() {
    std::vector<Operation>& operations = code_.operations;
    std::vector<int> readers(operations.size());
    for (const Operation& operation : operations) {
      std::for_each_n(operation.operands.begin(), operation.operand_count,
                      [&](int operand) { ++readers[operand]; });
    }
    std::vector<int> spare;
    for (Operation& operation : operations) {
      if (spare.empty()) spare.push_back(code_.scratch_count++);
      operation.scratch = spare.back();
      spare.pop_back();
      std::for_each_n(operation.operands.begin(), operation.operand_count, [&](int operand) {
        if (--readers[operand] == 0) spare.push_back(operations[operand].scratch);
      });
    }
  }

  const Expression& expression_;
  std::size_t rank_;
  Symbols symbols_;
  std::vector<Forms> values_;
  Code code_;
};

}  // namespace

Code translate(const Expression& expression, Symbols symbols, Form form) {
  return Translator(expression, symbols).finish(form);
}

}  // namespace roost::cpu
