#include "binding.h"

NB_MODULE(_core, module) {
  namespace python = roost::python;
  // Tensors that daemon threads or other libraries hold at exit are no fault of the user's.
  nanobind::set_leak_warnings(false);
  python::bind_errors();
  python::bind_device(module);
  auto tensor = python::bind_tensor(module);
  python::bind_indexing(tensor);
  python::bind_dlpack(module, tensor);
  python::bind_arithmetic(module, tensor);
  python::bind_quantization(module);
  python::bind_layers(module);
  python::bind_session(module);
}
