#include "arrays.h"

#include <nanobind/ndarray.h>

#include <array>
#include <memory>
#include <optional>

#include "arguments.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/tensor_state.h"

namespace roost::python {
namespace {

constexpr std::size_t kDTypeCount = static_cast<std::size_t>(DType::string) + 1;

/// What is needed of numpy on every call. The references are never given back.
struct Numpy {
  nb::handle ndarray;
  std::array<nb::handle, kDTypeCount> dtypes;
};

/// Calls a function of roost._arrays. What numpy refuses becomes an Error.
nb::object call_helper(const char* name, nb::handle argument) {
  try {
    return nb::module_::import_("roost._arrays").attr(name)(argument);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError)) throw;
    fail("{}", nb::str(error.value()).c_str());
  }
}

// Guarded by the GIL. A static's own guard could deadlock, because importing may release the GIL.
const Numpy& numpy() {
  static Numpy cached;
  if (cached.ndarray.is_valid()) return cached;
  for (std::size_t i = 0; i < kDTypeCount; ++i) {
    cached.dtypes[i] = call_helper("numpy_dtype", to_str(name_of(static_cast<DType>(i)))).release();
  }
  cached.ndarray = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  return cached;
}

template <class Matches>
std::optional<DType> find_dtype(const Matches& matches) {
  const auto& dtypes = numpy().dtypes;
  for (std::size_t i = 0; i < dtypes.size(); ++i) {
    if (matches(dtypes[i])) return static_cast<DType>(i);
  }
  return std::nullopt;
}

void release_view(Py_buffer* view) {
  const std::unique_ptr<Py_buffer> owned(view);
  if (!nb::is_alive()) return;
  const nb::gil_scoped_acquire gil;
  PyBuffer_Release(view);
}

/// Nothing if the array is not row-major.
std::optional<Tensor> view_array(nb::handle array, DType dtype) {
  const std::shared_ptr<Py_buffer> view(new Py_buffer{}, release_view);
  // No format is asked for: the buffer protocol has none for bfloat16 or float8.
  if (PyObject_GetBuffer(array.ptr(), view.get(), PyBUF_STRIDES) != 0) throw nb::python_error();
  if (PyBuffer_IsContiguous(view.get(), 'C') == 0) return std::nullopt;
  return host_view(view->buf, dtype, Shape(view->shape, view->shape + view->ndim), view);
}

/// The usual case, which runs no Python code.
std::optional<Tensor> view_plain_array(nb::handle value) {
  if (!value.type().is(numpy().ndarray)) return std::nullopt;
  const nb::object given = value.attr("dtype");
  const auto dtype = find_dtype([&](nb::handle known) { return known.is(given); });
  if (!dtype || *dtype == DType::string) return std::nullopt;
  return view_array(value, *dtype);
}

Tensor read_strings(nb::handle array) {
  std::vector<std::string> elements;
  for (const nb::handle element : call_helper("encoded_strings", array)) {
    const auto bytes = nb::borrow<nb::bytes>(element);
    elements.emplace_back(bytes.c_str(), bytes.size());
  }
  return string_tensor(std::move(elements), to_shape(array.attr("shape"), "shape"));
}

/// Bytes that are not UTF-8 become surrogates, which encode to the same bytes again.
nb::object decode(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

}  // namespace

nb::handle to_numpy_dtype(DType dtype) { return numpy().dtypes[static_cast<std::size_t>(dtype)]; }

DType to_dtype(nb::handle dtype) {
  if (const auto same = find_dtype([&](nb::handle known) { return known.is(dtype); })) return *same;
  const nb::object given = call_helper("numpy_dtype", dtype);
  if (const auto equal = find_dtype([&](nb::handle known) { return known.equal(given); })) {
    return *equal;
  }
  fail("Roost has no dtype {}", nb::str(given).c_str());
}

Tensor view_tensor(nb::handle value) {
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
  if (auto tensor = view_plain_array(value)) return *std::move(tensor);
  if (!nb::isinstance(value, numpy().ndarray) && nb::hasattr(value, "__dlpack__")) {
    return from_dlpack(value, nb::none());
  }
  const nb::object array = call_helper("plain_array", value);
  const DType dtype = to_dtype(array.attr("dtype"));
  return dtype == DType::string ? read_strings(array) : view_array(array, dtype).value();
}

std::optional<Tensor> view_optional_tensor(nb::handle value) {
  return value.is_none() ? std::nullopt : std::optional(view_tensor(value));
}

Tensor keep_tensor(nb::handle value, const Device& device) {
  const Tensor source = view_tensor(value);
  if (!nb::isinstance<Tensor>(value)) return copy_to(source, device);
  return without_gil([&] { return source.to(device); });
}

Tensor copy_to(const Tensor& source, const Device& device) {
  return without_gil([&] { return source.device() == device ? source.copy() : source.to(device); });
}

nb::object to_numpy(const Tensor& tensor) {
  const nb::tuple shape = to_tuple(tensor.shape());
  if (tensor.dtype() == DType::string) {
    nb::list strings;
    for (const std::string& text : tensor.strings()) strings.append(decode(text));
    return call_helper("string_array", strings).attr("reshape")(shape);
  }
  // The array holds the host's copy alone, and so keeps no device memory alive.
  const Tensor host = without_gil([&] { return tensor.to(host_device()); });
  const auto bytes = without_gil([&] { return host.bytes(); });
  const nb::object memory =
      bytes.empty() ? nb::object(nb::bytes(""))
                    : nb::ndarray<nb::memview, const std::uint8_t>(
                          bytes.data(), {bytes.size()}, nb::cast(host, nb::rv_policy::copy))
                          .cast();
  return numpy().ndarray(shape, to_numpy_dtype(tensor.dtype()), memory);
}

}  // namespace roost::python
