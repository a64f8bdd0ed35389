// What roost._testing needs to reach every path of the GPU back ends.
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "backends/cuda/device/gpu.h"
#include "backends/vulkan/devices.h"
#include "binding.h"

namespace roost::python {

void bind_vulkan_testing(nb::module_& module) {
  namespace testing = vulkan::testing;
  module.def("hold_cuda_to", [](const std::string& name) { cuda::hold_gpus_to(name); });
  module.def("request_vulkan_validation", &testing::request_validation);
  module.def("take_vulkan_messages", &testing::take_validation_messages);
  module.def("add_vulkan_device", [](bool staged, bool modest, bool emulated_matrices) {
    return testing::add_device({staged, modest, emulated_matrices});
  });
}

}  // namespace roost::python
