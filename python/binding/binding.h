#pragma once

#include <nanobind/nanobind.h>

#include <string_view>

#include "roost/device.h"

namespace roost::python {

namespace nb = nanobind;
using nb::literals::operator""_a;
using ReleaseGil = nb::call_guard<nb::gil_scoped_release>;

void bind_errors(nb::module_& module);
void bind_device(nb::module_& module);
void bind_tensor(nb::module_& module);
void bind_session(nb::module_& module);

/// A Device, or the name of one.
Device to_device(nb::handle device);

/// Text that may quote a damaged file, and so need not be UTF-8.
nb::str to_str(std::string_view text);

/// Calls a function that may block, and touches no Python object, with the GIL released.
template <class Function>
auto without_gil(const Function& function) {
  const nb::gil_scoped_release release;
  return function();
}

}  // namespace roost::python
