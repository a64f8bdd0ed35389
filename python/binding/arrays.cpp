#include "arrays.h"

#include <nanobind/ndarray.h>

#include <array>
#include <memory>
#include <optional>

#include "arguments.h"
#include "tensor/device_state.h"
#include "tensor/extraction.h"
#include "tensor/fail.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost::python {
namespace {

constexpr std::size_t kDTypeCount = static_cast<std::size_t>(DType::string) + 1;

/// What is needed of numpy on every call. The references are never given back.
struct Numpy {
  nb::handle ndarray;
  /// Each is null until it is first used, so that ml_dtypes is imported only for its own.
  std::array<nb::handle, kDTypeCount> dtypes;
};

// Guarded by the GIL. A static's own guard could deadlock, because importing may release the GIL.
Numpy& numpy() {
  static Numpy cached;
  if (!cached.ndarray.is_valid()) {
    cached.ndarray = nb::object(nb::module_::import_("numpy").attr("ndarray")).release();
  }
  return cached;
}

/// If this is the very object that stands for a dtype which has been used before.
std::optional<DType> known_dtype(nb::handle given) {
  const auto& dtypes = numpy().dtypes;
  for (std::size_t i = 0; i < dtypes.size(); ++i) {
    if (dtypes[i].is(given)) return static_cast<DType>(i);
  }
  return std::nullopt;
}

// nanobind's casts look it up each time, which a decoder's step would do hundreds of times.
nb::handle tensor_type() {
  static const nb::handle type = nb::type<Tensor>();
  return type;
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
  const auto dtype = known_dtype(value.attr("dtype"));
  if (!dtype || *dtype == DType::string) return std::nullopt;
  return view_array(value, *dtype);
}

/// For loops over strings, of which millions would keep a server from answering for seconds.
void let_other_threads_run(std::size_t index) {
  constexpr std::size_t kInterval = 1 << 16;
  if (index % kInterval == kInterval - 1) without_gil([] {});
}

Tensor read_strings(nb::handle array) {
  std::vector<std::string> elements;
  for (const nb::handle element : call_helper("encoded_strings", array)) {
    let_other_threads_run(elements.size());
    const auto bytes = nb::borrow<nb::bytes>(element);
    elements.emplace_back(bytes.c_str(), bytes.size());
  }
  return string_tensor(std::move(elements), to_shape(array.attr("shape"), "shape"));
}

/// Bytes that are not UTF-8 become surrogates, which encode to the same bytes again.
nb::object decode(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape"));
}

nb::object take_array(Tensor tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::string) return to_numpy(tensor).attr("copy")();
  const nb::tuple shape = to_tuple(tensor.shape());
  const std::size_t size = byte_count(dtype, tensor.shape());
  auto bytes = std::make_unique<HostBytes>(without_gil([&] { return extract(std::move(tensor)); }));
  if (size == 0) return numpy().ndarray(shape, to_numpy_dtype(dtype));
  std::byte* data = bytes->get();
  const nb::capsule owner(bytes.release(),
                          [](void* ended) noexcept { delete static_cast<HostBytes*>(ended); });
  return numpy().ndarray(shape, to_numpy_dtype(dtype),
                         nb::ndarray<nb::memview, std::uint8_t>(data, {size}, owner).cast());
}

}  // namespace

nb::object call_helper(const char* name, nb::handle argument) {
  try {
    return nb::module_::import_("roost._arrays").attr(name)(argument);
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_ValueError) && !error.matches(PyExc_TypeError)) throw;
    fail("{}", nb::str(error.value()).c_str());
  }
}

nb::handle to_numpy_dtype(DType dtype) {
  nb::handle& known = numpy().dtypes[static_cast<std::size_t>(dtype)];
  if (!known.is_valid()) known = call_helper("numpy_dtype", to_str(name_of(dtype))).release();
  return known;
}

DType to_dtype(nb::handle dtype) {
  if (const auto same = known_dtype(dtype)) return *same;
  const nb::object given = call_helper("numpy_dtype", dtype);
  const nb::str name(given.attr("name"));
  for (std::size_t i = 0; i < kDTypeCount; ++i) {
    const auto each = static_cast<DType>(i);
    const std::string_view its_name = each == DType::string ? "object" : name_of(each);
    if (its_name == name.c_str() && to_numpy_dtype(each).equal(given)) return each;
  }
  fail("Roost has no dtype {}", nb::str(given).c_str());
}

nb::list to_list(std::vector<Tensor> tensors) {
  auto list = nb::steal<nb::list>(PyList_New(std::ssize(tensors)));
  if (!list.is_valid()) throw nb::python_error();
  for (Py_ssize_t i = 0; i < std::ssize(tensors); ++i) {
    nb::object item = nb::inst_alloc(tensor_type());
    new (nb::inst_ptr<Tensor>(item)) Tensor(std::move(tensors[i]));
    nb::inst_mark_ready(item);
    PyList_SET_ITEM(list.ptr(), i, item.release().ptr());
  }
  return list;
}

Tensor view_tensor(nb::handle value) {
  if (value.type().is(tensor_type()) && nb::inst_ready(value)) return *nb::inst_ptr<Tensor>(value);
  if (auto tensor = view_plain_array(value)) return *std::move(tensor);
  if (nb::isinstance<Tensor>(value)) return nb::cast<Tensor>(value);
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
    for (const std::string& text : tensor.strings()) {
      let_other_threads_run(strings.size());
      strings.append(decode(text));
    }
    return call_helper("string_array", strings).attr("reshape")(shape);
  }
  // The array views unified memory. Elsewhere it holds the host's copy alone, and so keeps no
  // device memory alive.
  // Both steps are one release, since a busy thread is slow to give the GIL back.
  const auto [host, bytes] = without_gil([&] {
    const Tensor readable = tensor.device().unified() ? tensor : tensor.to(host_device());
    return std::pair(readable, readable.bytes());
  });
  const nb::object memory =
      bytes.empty() ? nb::object(nb::bytes(""))
                    : nb::ndarray<nb::memview, const std::uint8_t>(
                          bytes.data(), {bytes.size()}, nb::cast(host, nb::rv_policy::copy))
                          .cast();
  return numpy().ndarray(shape, to_numpy_dtype(tensor.dtype()), memory);
}

void take_arrays(const nb::list& values) {
  for (std::size_t i = 0; i < nb::len(values); ++i) {
    if (nb::isinstance<nb::list>(values[i])) {
      take_arrays(nb::borrow<nb::list>(values[i]));
    } else if (nb::isinstance<Tensor>(values[i])) {
      auto tensor = nb::cast<Tensor>(values[i]);
      values[i] = nb::none();
      values[i] = take_array(std::move(tensor));
    }
  }
}

}  // namespace roost::python
