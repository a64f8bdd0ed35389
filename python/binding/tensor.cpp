#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "tensor/fail.h"

namespace roost::python {
namespace {

Tensor make_tensor(nb::handle array, nb::handle device) {
  const Tensor source = borrow_tensor(array);
  const Device target = to_device(device);
  return without_gil(
      [&] { return tensor(source.bytes().data(), source.dtype(), source.shape(), target); });
}

Tensor to(const Tensor& self, nb::handle device) {
  const Device target = to_device(device);
  return without_gil([&] { return self.to(target); });
}

nb::object as_array(const Tensor& self, nb::handle dtype, nb::handle copy) {
  const nb::object array = to_numpy(self);
  if (dtype.is_none() && !copy.is(nb::bool_(true))) return array;
  const nb::module_ numpy = nb::module_::import_("numpy");
  if (copy.is_none()) return numpy.attr("asarray")(array, dtype);
  return numpy.attr("array")(array, dtype, "copy"_a = copy);
}

std::string represent(const Tensor& self) {
  return fmt::format("roost.Tensor({} {} on {})", name_of(self.dtype()), to_string(self.shape()),
                     self.device().name());
}

}  // namespace

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor", "An immutable array on a device.")
      .def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro("dtype", [](const Tensor& self) { return to_numpy_dtype(self.dtype()); })
      .def_prop_ro("device", &Tensor::device)
      .def("to", &to, "device"_a, "This tensor if it is on the device already, else a copy.")
      .def("reshape", &Tensor::reshape, "shape"_a, ReleaseGil())
      .def("numpy", &to_numpy, "A read-only array. The first call waits, and fetches the bytes.")
      .def("__array__", &as_array, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__repr__", &represent);

  module.def("tensor", &make_tensor, "array"_a.none(), "device"_a = "auto",
             "Copies an array, or nested lists, to a device.");
}

}  // namespace roost::python
