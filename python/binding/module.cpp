#include "binding.h"

NB_MODULE(_core, module) {
  namespace python = roost::python;
  // Tensors that daemon threads or other libraries hold at exit are no fault of the user's.
  nanobind::set_leak_warnings(false);
  python::bind_errors(module);
  python::bind_device(module);
  python::bind_tensor(module);
  python::bind_session(module);
}
