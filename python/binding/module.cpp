#include "backends/cuda/compiler/nvrtc.h"
#include "binding.h"

namespace roost::python {
namespace {

/// NVIDIA's wheels lie among Python's packages, where the loader does not look.
void add_package_folders() {
  const nb::module_ os = nb::module_::import_("os");
  for (const nb::handle folder : nb::module_::import_("sys").attr("path")) {
    if (!nb::isinstance<nb::str>(folder) || nb::len(folder) == 0) continue;
    cuda::add_library_folder(nb::bytes(os.attr("fsencode")(folder)).c_str());
  }
}

}  // namespace
}  // namespace roost::python

NB_MODULE(_core, module) {
  namespace python = roost::python;
  // Tensors that daemon threads or other libraries hold at exit are no fault of the user's.
  nanobind::set_leak_warnings(false);
  python::add_package_folders();
  python::bind_errors();
  python::bind_device(module);
  auto tensor = python::bind_tensor(module);
  python::bind_indexing(tensor);
  python::bind_dlpack(module, tensor);
  python::bind_arithmetic(module, tensor);
  python::bind_quantization(module);
  python::bind_layers(module);
  python::bind_session(module);
  python::bind_language_model(module);
  python::bind_foreign_memory(module);
  python::bind_dropin(module);
  python::bind_inventory(module);
  python::bind_analysis(module);
  python::bind_side_files(module);
  python::bind_vulkan_testing(module);
}
