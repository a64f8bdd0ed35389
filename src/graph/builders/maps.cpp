#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {
namespace {

bool between(Function function, Function first, Function last) {
  return function >= first && function <= last;
}

DType result_dtype(Function function, const Values& operands) {
  const DType dtype = operands.back().dtype();
  const std::size_t first = function == Function::select ? 1 : 0;
  if (operands[first].dtype() != dtype) {
    fail("{} takes operands of one type, but got {} and {}", name_of(function),
         name_of(operands[first].dtype()), name_of(dtype));
  }
  if (function == Function::select && operands[0].dtype() != DType::boolean) {
    fail("a condition must be bool, not {}", name_of(operands[0].dtype()));
  }
  const bool bitwise =
      function == Function::bit_not || between(function, Function::bit_and, Function::shift_right);
  const bool arithmetic = between(function, Function::neg, Function::abs) ||
                          between(function, Function::add, Function::pow) ||
                          between(function, Function::shift_left, Function::shift_right);
  if ((between(function, Function::floor, Function::gelu) && !is_float(dtype)) ||
      (bitwise && is_float(dtype)) || (arithmetic && dtype == DType::boolean)) {
    fail("{} does not take {}", name_of(function), name_of(dtype));
  }
  const bool test =
      function == Function::is_nan || between(function, Function::equal, Function::less_equal);
  return test ? DType::boolean : dtype;
}

Value convert(Function function, Value x, DType dtype) {
  if (dtype == DType::string) fail("cannot cast {} to string", name_of(x.dtype()));
  return x.dtype() == dtype ? x : x.graph().add(Map{function}, {x}, dtype, x.shape());
}

}  // namespace

Value map(Function function, Values operands) {
  const std::size_t arity = function == Function::select ? 3 : function >= Function::add ? 2 : 1;
  if (operands.size() != arity) {
    fail("{} takes {} operands, not {}", name_of(function), arity, operands.size());
  }
  if (function == Function::pow && is_float(operands[0].dtype())) {
    const std::optional<Scalar> exponent = known_scalar(operands[1]);
    if (exponent && exponent->real == 2) {
      const Value x = broadcast_to(
          operands[0],
          broadcast_shapes(operands[0].guards(), operands[0].shape(), operands[1].shape()));
      return x * x;
    }
  }
  const DType dtype = result_dtype(function, operands);
  Graph& graph = operands[0].graph();
  Dims shape = operands[0].shape();
  for (const Value operand : operands) {
    shape = broadcast_shapes(graph.guards(), shape, operand.shape());
  }
  for (Value& operand : operands) operand = broadcast_to(operand, shape);
  return graph.add(Map{function}, std::move(operands), dtype, std::move(shape));
}

bool is_map(Value value, Function function) {
  const auto* map = value.as<Map>();
  return map != nullptr && map->function == function;
}

Value cast(Value x, DType dtype) { return convert(Function::cast, x, dtype); }

Value bitcast(Value x, DType dtype) {
  if (size_of(x.dtype()) != size_of(dtype)) {
    fail("cannot read {} as {}: their sizes differ", name_of(x.dtype()), name_of(dtype));
  }
  return convert(Function::bitcast, x, dtype);
}

Value widened(Value x) { return x.dtype() == DType::float64 ? x : cast(x, DType::float32); }

void require_float(Value x, std::string_view name) {
  if (!is_float(x.dtype())) fail("{} must be of a float dtype, not {}", name, name_of(x.dtype()));
}

Value Operand::beside(const Operand& other) const {
  if (value_) return *value_;
  if (!other.value_) fail("internal error: two numbers have no dtype");
  return scalar_like(*other.value_, number_);
}

Value map(Function function, const Operand& a, const Operand& b) {
  return map(function, Values{a.beside(b), b.beside(a)});
}

Value select(Value condition, const Operand& yes, const Operand& no) {
  return map(Function::select, Values{condition, yes.beside(no), no.beside(yes)});
}

}  // namespace roost
