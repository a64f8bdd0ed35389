#include <exception>

#include "binding.h"
#include "roost/error.h"
#include "tensor/heap_errors.h"

namespace roost::python {
namespace {

void set_error(const char* type, std::string_view message) {
  const nb::object exception = nb::module_::import_("roost._errors").attr(type);
  PyErr_SetObject(exception.ptr(), to_str(message).ptr());
}

}  // namespace

nb::str to_str(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

void raise_error(const char* type, std::string_view message) {
  set_error(type, message);
  throw nb::python_error();
}

void bind_errors() {
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      try {
        std::rethrow_exception(exception);
      } catch (const std::exception&) {
        rethrow_heap_errors();
      }
    } catch (const KeyError& error) {
      set_error("UnknownKeyError", error.what());
    } catch (const Error& error) {
      set_error("Error", error.what());
    }
  });
}

}  // namespace roost::python
