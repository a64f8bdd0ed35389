// Memory that is known by its address alone, as onnxruntime's I/O binding passes it.
#include <nanobind/stl/pair.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "arrays.h"
#include "dropin/addresses.h"
#include "roost/interop.h"
#include "tensor/fail.h"
#include "tensor/tensor_state.h"

namespace roost::python {
namespace {

Tensor wrap_address(nb::handle address, nb::handle dtype, nb::handle shape, const Device& device,
                    nb::handle owner) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  auto* data = reinterpret_cast<void*>(to_integer<std::uintptr_t>(address, "an address"));
  const DType type = to_dtype(dtype);
  const Shape sizes = to_shape(shape, "a size");
  const std::shared_ptr<PyObject> held(owner.inc_ref().ptr(), [](PyObject* object) {
    if (!nb::is_alive()) return;
    const nb::gil_scoped_acquire gil;
    Py_DECREF(object);
  });
  return without_gil([&] { return wrap(data, type, sizes, device, {.deleter = [held] {}}); });
}

std::uintptr_t lend_address(const Tensor& tensor) {
  if (!tensor.state().is_dense() || lends_as_copy(tensor)) {
    fail("only memory that is row-major and writable can be known by its address");
  }
  return reinterpret_cast<std::uintptr_t>(lend(tensor).data.get());
}

void wait_for_stream(const Device& device, nb::handle stream) {
  const Stream given = to_stream(stream).value_or(Stream{});
  without_gil([&] { dropin::wait_for_stream(device, given); });
}

void wait_for_tensors(const std::vector<Tensor>& tensors) {
  for (const Tensor& tensor : tensors) dropin::wait_for(tensor);
}

}  // namespace

void bind_foreign_memory(nb::module_& module) {
  module.def("wrap_address", &wrap_address, "address"_a.none(), "dtype"_a, "shape"_a.none(),
             "device"_a, "owner"_a.none(),
             "A borrowed row-major tensor, which keeps `owner` alive. It follows no stream.");
  module.def("lend_address", &lend_address, ReleaseGil(),
             "Waits for a row-major tensor that may be written, and makes it borrowed.");
  module.def("wait_for_stream", &wait_for_stream, "device"_a, "stream"_a);
  module.def("wait_for_tensors", &wait_for_tensors, ReleaseGil(),
             "Waits for all work on them, and raises the fault of any run that made them.");
  module.def("overwrite", &dropin::overwrite, ReleaseGil(),
             "Copies (destination, source) pairs, on any devices, and waits for them.");
}

}  // namespace roost::python
