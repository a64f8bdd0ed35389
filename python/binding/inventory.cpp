#include "backends/cuda/inventory.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "binding.h"

namespace roost::python {

void bind_inventory(nb::module_& module) {
  using cuda::Inventory;
  nb::class_<Inventory::Library>(module, "CudaLibrary")
      .def_ro("version", &Inventory::Library::version)
      .def_prop_ro("problem", [](const Inventory::Library& self) { return to_str(self.problem); });
  nb::class_<Inventory::Card>(module, "CudaCard")
      .def_ro("model", &Inventory::Card::model)
      .def_ro("memory_bytes", &Inventory::Card::memory_bytes);
  nb::class_<Inventory>(module, "CudaInventory")
      .def_ro("driver", &Inventory::driver)
      .def_ro("nvrtc", &Inventory::nvrtc)
      .def_ro("cards", &Inventory::cards);
  module.def("cuda_inventory", &cuda::take_inventory, ReleaseGil());
}

}  // namespace roost::python
