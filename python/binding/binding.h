#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

#include "roost/tensor.h"

namespace roost::python {

namespace nb = nanobind;
using nb::literals::operator""_a;  // NOLINT(misc-unused-using-decls)
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

void bind_errors();
void bind_device(nb::module_& module);
nb::class_<Tensor> bind_tensor(nb::module_& module);
void bind_indexing(nb::class_<Tensor>& tensor);
void bind_dlpack(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_arithmetic(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_quantization(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_session(nb::module_& module);
void bind_foreign_memory(nb::module_& module);
void bind_inventory(nb::module_& module);
void bind_side_files(nb::module_& module);

/// Text that may quote a damaged file, and so need not be UTF-8.
nb::str to_str(std::string_view text);

/// Raises the exception of this name in roost._errors.
[[noreturn]] void raise_error(const char* type, std::string_view message);

/// Calls a function that may block, and touches no Python object, with the GIL released.
template <class Function>
auto without_gil(const Function& function) {
  const nb::gil_scoped_release release;
  return function();
}

}  // namespace roost::python
