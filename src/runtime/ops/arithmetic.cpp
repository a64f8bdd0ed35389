// Elementwise ops, reductions and GEMMs.
#include "graph/build.h"
#include "roost/ops.h"
#include "runtime/ops/op_programs.h"

namespace roost::ops {
namespace {

Tensor binary(Function function, const Tensor& input, const Tensor& other, OnStream stream) {
  const auto trace = [function](Graph& /*graph*/, const Values& operands) {
    return Values{map(function, operands)};
  };
  return run_op({name_of(function)}, std::array{input, other}, stream, trace).front();
}

}  // namespace

Tensor add(const Tensor& input, const Tensor& other, OnStream stream) {
  return binary(Function::add, input, other, stream);
}

Tensor sub(const Tensor& input, const Tensor& other, OnStream stream) {
  return binary(Function::sub, input, other, stream);
}

Tensor mul(const Tensor& input, const Tensor& other, OnStream stream) {
  return binary(Function::mul, input, other, stream);
}

Tensor div(const Tensor& input, const Tensor& other, OnStream stream) {
  return binary(Function::div, input, other, stream);
}

Tensor maximum(const Tensor& input, const Tensor& other, OnStream stream) {
  return binary(Function::max, input, other, stream);
}

Tensor minimum(const Tensor& input, const Tensor& other, OnStream stream) {
  return binary(Function::min, input, other, stream);
}

Tensor cast(const Tensor& input, DType dtype, OnStream stream) {
  if (dtype == input.dtype()) return input.borrowed() ? input.copy(0, {}, stream) : input;
  const auto trace = [dtype](Graph& /*graph*/, const Values& operands) {
    return Values{roost::cast(operands[0], dtype)};
  };
  return run_op({"cast", {static_cast<std::int64_t>(dtype)}}, {&input, 1}, stream, trace).front();
}

Tensor softmax(const Tensor& input, int dim, OnStream stream) {
  const auto trace = [dim](Graph& /*graph*/, const Values& operands) {
    return Values{roost::softmax(operands[0], dim)};
  };
  return run_op({"softmax", {dim}}, {&input, 1}, stream, trace).front();
}

Tensor argmax(const Tensor& input, std::optional<int> dim, bool keepdim, OnStream stream) {
  const auto trace = [dim, keepdim](Graph& /*graph*/, const Values& operands) {
    const Axes axes = dim ? Axes{*dim} : axis_range(0, operands[0].rank());
    return Values{reduce(operands[0], Reduction::argmax, axes, keepdim)};
  };
  const Signature signature{"argmax", {dim ? 1 : 0, dim.value_or(0), keepdim ? 1 : 0}};
  return run_op(signature, {&input, 1}, stream, trace).front();
}

Tensor matmul(const Tensor& input, const Tensor& other, Precision precision, OnStream stream) {
  const auto trace = [](Graph& /*graph*/, const Values& operands) {
    return Values{roost::matmul(operands[0], operands[1])};
  };
  return run_op({"matmul", {}, precision}, std::array{input, other}, stream, trace).front();
}

}  // namespace roost::ops
