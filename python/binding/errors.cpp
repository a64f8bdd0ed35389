#include <exception>

#include "binding.h"
#include "roost/error.h"

namespace roost::python {

nb::str to_str(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace"));
}

void bind_errors(nb::module_& /*module*/) {
  nb::register_exception_translator([](const std::exception_ptr& exception, void* /*payload*/) {
    try {
      std::rethrow_exception(exception);
    } catch (const Error& error) {
      const nb::object type = nb::module_::import_("roost._errors").attr("Error");
      PyErr_SetObject(type.ptr(), to_str(error.what()).ptr());
    }
  });
}

}  // namespace roost::python
