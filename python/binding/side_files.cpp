#include "onnx/reader/side_files.h"

#include "binding.h"
#include "paths.h"

namespace roost::python {
namespace {

void visit_external_files(const nb::bytes& model, const nb::callable& visit) {
  onnx::visit_external_files(to_path(model),
                             [&](const std::string& location) { visit(to_str(location)); });
}

nb::tuple read_tensor_file(const nb::bytes& path) {
  const onnx::NamedTensor tensor = onnx::read_tensor_file(to_path(path));
  return nb::make_tuple(to_str(tensor.name), tensor.stored.load());
}

}  // namespace

void bind_side_files(nb::module_& module) {
  module.def("visit_external_files", &visit_external_files);
  module.def("read_tensor_file", &read_tensor_file);
}

}  // namespace roost::python
