// Conversions between numpy's arrays and tensors.
#pragma once

#include "binding.h"
#include "roost/tensor.h"

namespace roost::python {

nb::handle to_numpy_dtype(DType dtype);
/// From whatever numpy.dtype accepts.
DType to_dtype(nb::handle dtype);

nb::tuple to_tuple(const Shape& shape);

/// A Tensor as it is, and anything else that numpy can read as a host tensor. A row-major array is
/// not copied, so the result must not outlive the call that it was passed to.
Tensor borrow_tensor(nb::handle value);

/// A read-only array over the tensor's host bytes, which are fetched if need be.
nb::object to_numpy(const Tensor& tensor);

}  // namespace roost::python
