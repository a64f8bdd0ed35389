// Python arguments as C++ values. What does not fit raises an Error that names the argument.
#pragma once

#include <optional>
#include <string_view>

#include "binding.h"
#include "roost/session.h"

namespace roost::python {

[[noreturn]] void refuse(std::string_view name, std::string_view needed, nb::handle given);

template <class Integer>
Integer to_integer(nb::handle value, std::string_view name) {
  Integer result = 0;
  const nb::object index = nb::steal(PyNumber_Index(value.ptr()));
  if (!index.is_valid()) {
    PyErr_Clear();
    refuse(name, "an integer", value);
  }
  if (!nb::try_cast(index, result)) refuse(name, "in range", value);
  return result;
}

template <class Integer>
std::optional<Integer> to_optional_integer(nb::handle value, std::string_view name) {
  return value.is_none() ? std::nullopt : std::optional(to_integer<Integer>(value, name));
}

/// A sequence of integers, or one alone.
Shape to_shape(nb::handle sizes, std::string_view name);
nb::tuple to_tuple(const Shape& shape);

/// A Device, or the name of one.
Device to_device(nb::handle device);
/// None, a handle, or an object that has one, as the streams of torch and CuPy do.
std::optional<Stream> to_stream(nb::handle stream);
Precision to_precision(std::string_view name);

}  // namespace roost::python
