#include "arguments.h"

#include <nanobind/stl/string.h>

#include "dropin/providers.h"
#include "tensor/fail.h"

namespace roost::python {
namespace {

nb::object stream_handle(nb::handle stream) {
  if (PyLong_Check(stream.ptr())) return nb::borrow(stream);
  for (const char* attribute : {"cuda_stream", "ptr"}) {
    if (nb::hasattr(stream, attribute)) return stream.attr(attribute);
  }
  if (nb::hasattr(stream, "__cuda_stream__")) return stream.attr("__cuda_stream__")()[1];
  refuse("stream", "a CUDA stream or its handle", stream);
}

}  // namespace

void refuse(std::string_view name, std::string_view needed, nb::handle given) {
  fail("{} must be {}, but is {:.100}", name, needed, nb::repr(given).c_str());
}

Shape to_shape(nb::handle sizes, std::string_view name) {
  if (!nb::isinstance<nb::sequence>(sizes)) return {to_integer<std::int64_t>(sizes, name)};
  Shape shape;
  for (const nb::handle size : sizes) shape.push_back(to_integer<std::int64_t>(size, name));
  return shape;
}

nb::tuple to_tuple(const Shape& shape) {
  nb::list sizes;
  for (const std::int64_t size : shape) sizes.append(size);
  return nb::tuple(sizes);
}

Device to_device(nb::handle device) {
  if (nb::isinstance<Device>(device)) return nb::cast<Device>(device);
  std::string name;
  if (!nb::try_cast(device, name)) refuse("device", "a roost.Device or the name of one", device);
  return without_gil([&] { return roost::device(name); });
}

std::optional<Stream> to_stream(nb::handle stream) {
  if (stream.is_none()) return std::nullopt;
  const auto handle = to_integer<std::uintptr_t>(stream_handle(stream), "stream");
  // CUDA has two names for its default stream, 0 and 1.
  return Stream{handle == 1 ? nullptr : reinterpret_cast<void*>(handle)};
}

Precision to_precision(std::string_view name) {
  if (const std::optional<Precision> known = dropin::precision_named(name)) return *known;
  refuse("precision", R"("exact", "tf32" or "float16")", to_str(name));
}

}  // namespace roost::python
