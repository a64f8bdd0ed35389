#include <nanobind/stl/string.h>

#include "arguments.h"
#include "arrays.h"
#include "roost/interop.h"
#include "tensor/fail.h"

namespace roost::python {
namespace {

Tensor make_tensor(nb::handle array, nb::handle device) {
  const Tensor source = view_tensor(array);
  const bool stays = source.dtype() == DType::string && device.equal(nb::str("auto"));
  return copy_to(source, stays ? source.device() : to_device(device));
}

Tensor make_empty(nb::handle shape, nb::handle dtype, nb::handle device) {
  const Shape sizes = to_shape(shape, "shape");
  const DType element = to_dtype(dtype);
  const Device place = to_device(device);
  return without_gil([&] { return empty(element, sizes, place); });
}

Tensor to(const Tensor& self, nb::handle device) {
  const Device target = to_device(device);
  return without_gil([&] { return self.to(target); });
}

/// As in numpy, f(2, 3) is f((2, 3)).
nb::handle unpacked(const nb::args& values) {
  return values.size() == 1 ? values[0] : nb::handle(values);
}

Tensor reshape(const Tensor& self, const nb::args& sizes) {
  const Shape shape = to_shape(unpacked(sizes), "a size");
  return without_gil([&] { return self.reshape(shape); });
}

Tensor transpose(const Tensor& self, const nb::args& axes) {
  std::vector<int> order;
  for (const std::int64_t axis : to_shape(unpacked(axes), "an axis")) {
    order.push_back(to_integer<int>(nb::int_(axis), "an axis"));
  }
  return self.transpose(order);
}

Tensor copy(const Tensor& self, nb::handle byte_offset, nb::handle shape, nb::handle stream) {
  const auto offset = to_integer<std::uint64_t>(byte_offset, "byte_offset");
  const auto sizes = shape.is_none() ? std::nullopt : std::optional(to_shape(shape, "shape"));
  const auto on = to_stream(stream);
  return without_gil([&] { return self.copy(offset, sizes, on); });
}

nb::object as_array(const Tensor& self, nb::handle dtype, nb::handle copy) {
  const nb::module_ numpy = nb::module_::import_("numpy");
  if (copy.is_none()) return numpy.attr("asarray")(to_numpy(self), dtype);
  return numpy.attr("array")(to_numpy(self), dtype, "copy"_a = copy);
}

nb::object item(const Tensor& self) {
  if (self.size() != 1) fail("a tensor of shape {} is not one number", to_string(self.shape()));
  return to_numpy(self).attr("item")();
}

std::string represent(const Tensor& self) {
  return fmt::format("roost.Tensor({} {} on {})", name_of(self.dtype()), to_string(self.shape()),
                     self.device().name());
}

}  // namespace

nb::class_<Tensor> bind_tensor(nb::module_& module) {
  nb::class_<Tensor> tensor(module, "Tensor", "An immutable array on a device.",
                            nb::is_weak_referenceable());
  tensor.def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro("ndim", [](const Tensor& self) { return self.shape().size(); })
      .def_prop_ro("size", &Tensor::size, "The number of elements.")
      .def_prop_ro("dtype", [](const Tensor& self) { return to_numpy_dtype(self.dtype()); })
      .def_prop_ro("device", &Tensor::device)
      .def_prop_ro("borrowed", &Tensor::borrowed,
                   "Whether another library can write its memory, so that each read sees it anew.")
      .def("to", &to, "device"_a.none(), "This tensor if it is on the device already, else a copy.")
      .def("reshape", &reshape, "shape"_a,
           "A view, unless no strides can give the new shape. One size may be -1.")
      .def("transpose", &transpose, "axes"_a,
           "A view with its axes in this order, or with none given, reversed.")
      .def("copy", &copy, "byte_offset"_a = 0, "shape"_a = nb::none(), nb::kw_only(),
           "stream"_a = nb::none(),
           "A new tensor, made on the device from the row-major bytes that start at the offset. "
           "With no shape it takes them all: in this shape from offset 0, else along one axis.")
      .def("numpy", &to_numpy, "A read-only array. The first call waits, and fetches the bytes.")
      .def("__array__", &as_array, "dtype"_a = nb::none(), "copy"_a = nb::none())
      .def("__bool__", [](const Tensor& self) { return nb::bool_(item(self)); })
      .def("__int__", [](const Tensor& self) { return nb::int_(item(self)); })
      .def("__float__", [](const Tensor& self) { return nb::float_(item(self)); })
      .def("__repr__", &represent);

  module.def("tensor", &make_tensor, "array"_a.none(), "device"_a.none() = "auto",
             "Copies an array, or nested lists, to a device.");
  module.def("empty", &make_empty, "shape"_a.none(), "dtype"_a.none() = "float32",
             "device"_a.none() = "auto",
             "A borrowed tensor whose elements are not set, to be filled in place through DLPack: "
             "with np.from_dlpack where memory is unified.");
  return tensor;
}

}  // namespace roost::python
