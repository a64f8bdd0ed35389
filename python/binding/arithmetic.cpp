// Elementwise ops and matmul, as functions and as operators.
#include <nanobind/stl/string_view.h>

#include <array>
#include <cstdint>

#include "arguments.h"
#include "arrays.h"
#include "roost/ops.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/scalar.h"

namespace roost::python {
namespace {

using Binary = Tensor (*)(const Tensor&, const Tensor&, ops::OnStream);

bool is_number(nb::handle value) { return PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()); }

Scalar to_scalar(nb::handle number, DType dtype) {
  const std::string name = fmt::format("a number beside a tensor of {}", name_of(dtype));
  if (is_float(dtype)) {
    double real = 0;
    if (!nb::try_cast(number, real)) refuse(name, "in range", number);
    return Scalar::of_real(real);
  }
  const std::int64_t integer =
      dtype == DType::uint64 ? static_cast<std::int64_t>(to_integer<std::uint64_t>(number, name))
                             : to_integer<std::int64_t>(number, name);
  std::array<std::byte, sizeof(integer)> stored = {};
  store_scalar(dtype, Scalar::of_integer(integer), stored.data());
  const Scalar scalar = load_scalar(dtype, stored.data());
  if (scalar.integer != integer) refuse(name, "in range", number);
  return scalar;
}

/// A Python number takes the dtype of the tensor beside it.
Tensor operand(nb::handle value, const Tensor& beside) {
  if (!is_number(value) || beside.dtype() == DType::string) return view_tensor(value);
  std::array<std::byte, sizeof(Scalar::integer)> bytes = {};
  store_scalar(beside.dtype(), to_scalar(value, beside.dtype()), bytes.data());
  return tensor(bytes.data(), beside.dtype(), {}, host_device());
}

Tensor combine(Binary op, nb::handle input, nb::handle other, nb::handle stream) {
  const bool swapped = is_number(input);
  const Tensor first = view_tensor(swapped ? other : input);
  const Tensor second = operand(swapped ? input : other, first);
  const auto on = to_stream(stream);
  return without_gil([&] { return swapped ? op(second, first, on) : op(first, second, on); });
}

/// Python's `/` never rounds to an integer, and Roost never changes a dtype unasked.
Tensor true_divide(const Tensor& input, const Tensor& other, ops::OnStream stream) {
  if (!is_float(input.dtype())) {
    fail("/ takes floats, not {}: cast first, or use roost.ops.div, which rounds toward zero",
         name_of(input.dtype()));
  }
  return ops::div(input, other, stream);
}

Tensor matmul(nb::handle input, nb::handle other, std::string_view precision, nb::handle stream) {
  const Tensor left = view_tensor(input);
  const auto multiply = [&, mode = to_precision(precision),
                         on = to_stream(stream)](const auto& right) {
    return without_gil([&] { return ops::matmul(left, right, mode, on); });
  };
  if (nb::isinstance<QuantizedTensor>(other))
    return multiply(nb::cast<const QuantizedTensor&>(other));
  return multiply(view_tensor(other));
}

void bind_function(nb::module_& module, const char* name, Binary op, const char* doc) {
  module.def(
      name,
      [op](nb::handle input, nb::handle other, nb::handle stream) {
        return combine(op, input, other, stream);
      },
      "input"_a, "other"_a, nb::kw_only(), "stream"_a = nb::none(), doc);
}

void bind_operator(nb::class_<Tensor>& tensor, const char* name, const char* reflected, Binary op) {
  tensor
      .def(name,
           [op](nb::handle self, nb::handle other) { return combine(op, self, other, nb::none()); })
      .def(reflected, [op](nb::handle self, nb::handle other) {
        return combine(op, other, self, nb::none());
      });
}

}  // namespace

void bind_arithmetic(nb::module_& module, nb::class_<Tensor>& tensor) {
  bind_function(module, "add", ops::add, "input + other, broadcast. Integers wrap.");
  bind_function(module, "sub", ops::sub, "input - other, broadcast. Integers wrap.");
  bind_function(module, "mul", ops::mul, "input * other, broadcast. Integers wrap.");
  bind_function(module, "div", ops::div, "input / other, broadcast. Integers round toward zero.");
  bind_function(module, "maximum", ops::maximum, "The larger of each pair, broadcast.");
  bind_function(module, "minimum", ops::minimum, "The smaller of each pair, broadcast.");
  module.def("matmul", &matmul, "input"_a, "other"_a, nb::kw_only(), "precision"_a = "exact",
             "stream"_a = nb::none(),
             "numpy's matmul. A quantized `other` is unpacked as it is read.");

  bind_operator(tensor, "__add__", "__radd__", ops::add);
  bind_operator(tensor, "__sub__", "__rsub__", ops::sub);
  bind_operator(tensor, "__mul__", "__rmul__", ops::mul);
  bind_operator(tensor, "__truediv__", "__rtruediv__", true_divide);
  tensor
      .def("__neg__",
           [](nb::handle self) { return combine(ops::mul, self, nb::int_(-1), nb::none()); })
      .def("__matmul__", [](nb::handle self,
                            nb::handle other) { return matmul(self, other, "exact", nb::none()); })
      .def("__rmatmul__", [](nb::handle self, nb::handle other) {
        return matmul(other, self, "exact", nb::none());
      });
}

}  // namespace roost::python
