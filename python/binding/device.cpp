#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "arrays.h"
#include "roost/cache.h"

namespace roost::python {
namespace {

void set_memory_limit(const Device& self, nb::handle limit) {
  const auto bytes = to_optional_integer<std::size_t>(limit, "memory_limit");
  without_gil([&] { self.set_memory_limit(bytes); });
}

/// What roost.Cache makes a mapping of.
void bind_cache(nb::module_& module) {
  nb::class_<Cache>(module, "Cache")
      .def("set", &Cache::set, ReleaseGil())
      .def("add", &Cache::add, ReleaseGil())
      .def("get", &Cache::get, ReleaseGil())
      .def("erase", &Cache::erase, ReleaseGil())
      .def("clear", &Cache::clear, ReleaseGil())
      .def("contains", &Cache::contains, ReleaseGil())
      .def("size", &Cache::size, ReleaseGil())
      .def("keys", &Cache::keys, ReleaseGil())
      .def("bytes", &Cache::bytes, ReleaseGil());
  module.def("cache_of", &Device::cache, nb::rv_policy::reference);
  module.def("keep_tensor", &keep_tensor, "value"_a.none(), "device"_a);
}

nb::object cache(const Device& self) {
  return nb::module_::import_("roost._cache").attr("Cache")(self);
}

}  // namespace

void bind_device(nb::module_& module) {
  nb::class_<Device>(module, "Device", "A place where tensors live.")
      .def_prop_ro("name", &Device::name)
      .def_prop_ro("unified", &Device::unified,
                   "Whether the host reads this device's memory with no transfer.")
      .def_prop_ro("cache", &cache, "Tensors that stay here under a name.")
      .def_prop_rw("memory_limit", &Device::memory_limit, &set_memory_limit,
                   nb::for_setter("limit"_a.none()),
                   "A bound in bytes on all that Roost holds here, or None.")
      .def("synchronize", &Device::synchronize, ReleaseGil(),
           "Waits for all the work that Roost has queued here.")
      .def("trim", &Device::trim, ReleaseGil(),
           "Gives back idle memory: pooled blocks, and weights that no Session holds.")
      .def("stats", &Device::stats, ReleaseGil(),
           "Running totals, such as bytes_to_device, and the present bytes_in_use and bytes_held.")
      .def("__eq__", &Device::operator==, nb::is_operator())
      .def("__hash__", [](const Device& self) { return nb::hash(to_str(self.name())); })
      .def("__str__", &Device::name)
      .def("__repr__", [](const Device& self) { return "roost.device('" + self.name() + "')"; });
  bind_cache(module);

  module.def(
      "devices", [] { return devices(); }, ReleaseGil(),
      "Every GPU that can be used, the best first, and then the CPU.");
  module.def("device", &to_device, "name"_a.none() = "auto",
             "The device \"auto\", \"cpu\", \"cuda\", \"cuda:N\", \"vulkan\" or \"vulkan:N\". "
             "Raises an Error with the cause if it cannot be had.");
}

}  // namespace roost::python
