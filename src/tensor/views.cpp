#include <algorithm>

#include "tensor/fail.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

/// The target with its -1, if any, worked out.
Shape resolve_target(const Shape& source, const Shape& target) {
  const std::int64_t count = element_count(source);
  Shape shape = target;
  const auto unknown = std::find(shape.begin(), shape.end(), -1);
  if (unknown != shape.end()) *unknown = 1;
  if (std::all_of(shape.begin(), shape.end(), [](std::int64_t size) { return size >= 0; })) {
    const std::int64_t known = element_count(shape);
    if (unknown == shape.end() && known == count) return shape;
    if (unknown != shape.end() && known != 0 && count % known == 0) {
      *unknown = count / known;
      return shape;
    }
  }
  fail("cannot reshape {} to {}", to_string(source), to_string(target));
}

/// Strides exist if the new axes split the evenly spaced runs of the old ones, and cross none.
std::optional<Shape> strides_for(const Shape& shape, std::vector<StridedAxis> runs) {
  Shape strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    StridedAxis& run = runs.back();
    if (run.size % shape[axis] != 0) return std::nullopt;
    strides[axis] = run.stride;
    run = {run.size / shape[axis], run.stride * shape[axis]};
    if (run.size == 1) runs.pop_back();
  }
  return strides;
}

}  // namespace

Tensor strided_view(const Tensor& base, Shape shape, Shape strides, std::int64_t element_offset) {
  auto state = std::make_shared<TensorState>();
  state->buffer = base.state().buffer;
  state->own_status = base.state().own_status;
  state->dtype = base.dtype();
  state->byte_offset = base.state().byte_offset;
  if (element_count(shape) != 0) {
    state->byte_offset += static_cast<std::size_t>(element_offset) * size_of(base.dtype());
  }
  state->shape = std::move(shape);
  state->strides = std::move(strides);
  return Tensor(std::move(state));
}

Tensor Tensor::reshape(const Shape& shape) const {
  const Shape target = resolve_target(this->shape(), shape);
  if (target == this->shape()) return *this;
  if (state_->is_dense()) return strided_view(*this, target, row_major_strides(target), 0);
  std::optional<Shape> kept = strides_for(target, coalesce(this->shape(), strides()));
  return kept ? strided_view(*this, target, std::move(*kept), 0) : copy(0, target);
}

Tensor Tensor::transpose(const std::vector<int>& order) const {
  if (order.empty()) {
    return strided_view(*this, Shape(shape().rbegin(), shape().rend()),
                        Shape(strides().rbegin(), strides().rend()), 0);
  }
  Shape new_shape;
  Shape new_strides;
  std::vector<bool> named(shape().size());
  for (const int entry : order) {
    const std::size_t axis = axis_index(entry, shape());
    named[axis] = true;
    new_shape.push_back(shape()[axis]);
    new_strides.push_back(strides()[axis]);
  }
  if (order.size() != named.size() || std::count(named.begin(), named.end(), false) != 0) {
    fail("order {} must name each axis of shape {} once",
         to_string(Shape(order.begin(), order.end())), to_string(shape()));
  }
  return strided_view(*this, std::move(new_shape), std::move(new_strides), 0);
}

Tensor Tensor::slice(int axis, const Slice& range) const {
  const std::size_t index = axis_index(axis, shape());
  if (range.step == 0) fail("the step of a slice cannot be 0");
  const std::int64_t size = shape()[index];
  const bool forward = range.step > 0;
  const std::int64_t lowest = forward ? 0 : -1;
  const std::int64_t highest = lowest + size;
  const auto position = [&](std::optional<std::int64_t> given, std::int64_t otherwise) {
    return given ? std::clamp(*given < 0 ? *given + size : *given, lowest, highest) : otherwise;
  };
  const std::int64_t start = position(range.start, forward ? lowest : highest);
  const std::int64_t stop = position(range.stop, forward ? highest : lowest);
  const bool empty = forward ? start >= stop : start <= stop;

  Shape new_shape = shape();
  Shape new_strides = strides();
  new_shape[index] = empty ? 0 : (stop - start + (forward ? -1 : 1)) / range.step + 1;
  if (new_shape[index] > 1) new_strides[index] *= range.step;
  return strided_view(*this, std::move(new_shape), std::move(new_strides),
                      empty ? 0 : start * strides()[index]);
}

Tensor Tensor::select(int axis, std::int64_t index) const {
  const std::size_t removed = axis_index(axis, shape());
  const std::int64_t size = shape()[removed];
  if (index < -size || index >= size) {
    fail("index {} is out of range for axis {} of shape {}", index, axis, to_string(shape()));
  }
  Shape new_shape = shape();
  Shape new_strides = strides();
  new_shape.erase(new_shape.begin() + static_cast<std::ptrdiff_t>(removed));
  new_strides.erase(new_strides.begin() + static_cast<std::ptrdiff_t>(removed));
  return strided_view(*this, std::move(new_shape), std::move(new_strides),
                      (index < 0 ? index + size : index) * strides()[removed]);
}

}  // namespace roost
