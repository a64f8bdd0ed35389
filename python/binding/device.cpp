#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding.h"
#include "tensor/fail.h"

namespace roost::python {

Device to_device(nb::handle device) {
  if (nb::isinstance<Device>(device)) return nb::cast<Device>(device);
  if (!nb::isinstance<nb::str>(device)) {
    fail("a device is a roost.Device or a name such as \"cuda\", not {}", nb::repr(device).c_str());
  }
  const auto name = nb::cast<std::string>(device);
  return without_gil([&] { return roost::device(name); });
}

void bind_device(nb::module_& module) {
  nb::class_<Device>(module, "Device", "A place where tensors live.")
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("unified", &Device::unified,
                   "Whether the host reads this device's memory with no transfer.")
      .def("synchronize", &Device::synchronize, ReleaseGil(),
           "Waits for all the work that Roost has queued here.")
      .def("stats", &Device::stats, ReleaseGil(),
           "Running totals, such as bytes_to_device and kernels_compiled, and bytes_in_use.")
      .def("__eq__", &Device::operator==, nb::is_operator())
      .def("__hash__", [](const Device& self) { return nb::hash(to_str(self.name())); })
      .def("__str__", &Device::name)
      .def("__repr__", [](const Device& self) { return "roost.device('" + self.name() + "')"; });

  module.def("devices", &devices, ReleaseGil(), "Every device that can be used, the best first.");
  module.def("device", &to_device, "name"_a.none() = "auto",
             "The device \"auto\", \"cpu\", \"cuda\" or \"cuda:N\". Raises an Error with the cause "
             "if it cannot be had.");
}

}  // namespace roost::python
