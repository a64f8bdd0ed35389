// numpy's basic indexing, which always gives a view.
#include <algorithm>

#include "arguments.h"
#include "tensor/fail.h"

namespace roost::python {
namespace {

/// A bound beyond 64 bits is clamped, as any that is beyond the axis will be.
std::optional<std::int64_t> to_bound(nb::handle bound) {
  if (bound.is_none()) return std::nullopt;
  if (PyIndex_Check(bound.ptr()) == 0) refuse("a slice's bound", "an integer or None", bound);
  const Py_ssize_t value = PyNumber_AsSsize_t(bound.ptr(), nullptr);
  if (PyErr_Occurred() != nullptr) throw nb::python_error();
  return std::max(value, -PY_SSIZE_T_MAX);
}

Slice to_slice(nb::handle slice) {
  return {.start = to_bound(slice.attr("start")),
          .stop = to_bound(slice.attr("stop")),
          .step = to_bound(slice.attr("step")).value_or(1)};
}

Tensor select(const Tensor& tensor, int axis, nb::handle index) {
  // numpy would take a bool as a mask.
  if (PyBool_Check(index.ptr()) || PyIndex_Check(index.ptr()) == 0) {
    refuse("an index", "an integer, a slice, None or ...", index);
  }
  const auto position = to_integer<std::int64_t>(index, "an index");
  try {
    return tensor.select(axis, position);
  } catch (const Error& error) {
    raise_error("OutOfRangeError", error.what());
  }
}

Tensor insert_axis(const Tensor& tensor, int axis) {
  Shape shape = tensor.shape();
  shape.insert(shape.begin() + axis, 1);
  return tensor.reshape(shape);
}

/// How many axes no item names, which is what an ellipsis stands for.
int unnamed_axes(const Tensor& tensor, const nb::tuple& items) {
  auto unnamed = static_cast<int>(tensor.shape().size());
  int ellipses = 0;
  for (const nb::handle item : items) {
    if (item.is(nb::ellipsis())) {
      ++ellipses;
    } else if (!item.is_none()) {
      --unnamed;
    }
  }
  if (ellipses > 1) raise_error("OutOfRangeError", "an index may have only one ...");
  if (unnamed < 0) {
    raise_error("OutOfRangeError", "too many indices for shape " + to_string(tensor.shape()));
  }
  return unnamed;
}

Tensor index(const Tensor& self, nb::handle key) {
  const auto items =
      nb::isinstance<nb::tuple>(key) ? nb::borrow<nb::tuple>(key) : nb::make_tuple(key);
  const int unnamed = unnamed_axes(self, items);
  Tensor view = self;
  int axis = 0;
  for (const nb::handle item : items) {
    if (item.is(nb::ellipsis())) {
      axis += unnamed;
    } else if (item.is_none()) {
      view = insert_axis(view, axis++);
    } else if (nb::isinstance<nb::slice>(item)) {
      view = view.slice(axis++, to_slice(item));
    } else {
      view = select(view, axis, item);
    }
  }
  return view;
}

std::int64_t length(const Tensor& self) {
  if (self.shape().empty()) raise_error("UnsupportedError", "a tensor with no axes has no length");
  return self.shape().front();
}

nb::object iterate(nb::pointer_and_handle<Tensor> self) {
  length(*self.p);
  return nb::steal(PySeqIter_New(self.h.ptr()));
}

}  // namespace

void bind_indexing(nb::class_<Tensor>& tensor) {
  tensor.def("__getitem__", &index, "key"_a.none())
      .def("__len__", &length)
      .def("__iter__", &iterate);
}

}  // namespace roost::python
