// Conversions between other libraries' arrays and tensors.
#pragma once

#include <optional>

#include "binding.h"

namespace roost::python {

/// Calls a function of roost._arrays. What numpy refuses becomes an Error.
nb::object call_helper(const char* name, nb::handle argument);

nb::handle to_numpy_dtype(DType dtype);
/// From whatever numpy.dtype accepts.
DType to_dtype(nb::handle dtype);

/// A Tensor, a DLPack object, or anything that numpy can read. An array is not copied, so the
/// result must not outlive the call that it was passed to.
Tensor view_tensor(nb::handle value);
std::optional<Tensor> view_optional_tensor(nb::handle value);
/// The same for a result that is kept: what is not a Tensor already is copied.
Tensor keep_tensor(nb::handle value, const Device& device);
/// A new tensor with the same elements.
Tensor copy_to(const Tensor& source, const Device& device);

/// Over the memory of a DLPack object, on whose `stream` its owner works, if that is known.
Tensor from_dlpack(nb::handle source, nb::handle stream);

/// A read-only array over the tensor's host bytes, which are fetched if need be.
nb::object to_numpy(const Tensor& tensor);

/// Replaces each Tensor in the list, and in the lists within it, by a writable array of its own.
/// A tensor on the CPU that only the list held gives its memory to the array.
void take_arrays(const nb::list& values);

nb::list to_list(std::vector<Tensor> tensors);

}  // namespace roost::python
