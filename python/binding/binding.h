#pragma once

#include <nanobind/nanobind.h>

#include <functional>
#include <string>
#include <string_view>

#include "roost/tensor.h"

namespace roost::python {

namespace nb = nanobind;
using nb::literals::operator""_a;  // NOLINT(misc-unused-using-decls)

/// Releases the GIL while it lives. Python ends a daemon thread that wants it back during exit by
/// unwinding its stack, which would abort the process. Here that thread sleeps instead.
class GilRelease {
 public:
  GilRelease() : state_(PyEval_SaveThread()) {}
  GilRelease(const GilRelease&) = delete;
  GilRelease& operator=(const GilRelease&) = delete;
  ~GilRelease() { take_back(); }

  /// Calls the function with the GIL held.
  bool ask(const std::function<bool()>& question);

 private:
  void take_back() noexcept;

  PyThreadState* state_;
};
using ReleaseGil = nb::call_guard<GilRelease>;

void bind_errors();
void bind_device(nb::module_& module);
nb::class_<Tensor> bind_tensor(nb::module_& module);
void bind_indexing(nb::class_<Tensor>& tensor);
void bind_dlpack(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_arithmetic(nb::module_& module, nb::class_<Tensor>& tensor);
void bind_quantization(nb::module_& module);
void bind_layers(nb::module_& module);
void bind_session(nb::module_& module);
void bind_language_model(nb::module_& module);
void bind_foreign_memory(nb::module_& module);
void bind_dropin(nb::module_& module);
void bind_inventory(nb::module_& module);
void bind_analysis(nb::module_& module);
void bind_side_files(nb::module_& module);
void bind_vulkan_testing(nb::module_& module);

/// Text that may quote a damaged file, and so need not be UTF-8.
nb::str to_str(std::string_view text);

/// Raises the exception of this name in roost._errors.
[[noreturn]] void raise_error(const char* type, std::string_view message);

/// Calls a function that may block, and touches no Python object, with the GIL released.
template <class Function>
auto without_gil(const Function& function) {
  const GilRelease release;
  return function();
}

}  // namespace roost::python
