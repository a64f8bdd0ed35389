#include <algorithm>
#include <numeric>

#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {

Value view(Value x, Layout layout) {
  Dims shape = layout.shape;
  return x.graph().add(View{std::move(layout)}, {x}, x.dtype(), std::move(shape));
}

Value viewed(Value x) {
  while (x.as<View>() != nullptr) x = x.input(0);
  return x;
}

Value under_view(Value x) { return x.as<View>() != nullptr ? x.input(0) : x; }

Value without_reshape(Value value) {
  const auto* view = value.as<View>();
  const bool regroups = view != nullptr && view->layout.is_dense() &&
                        element_count(value.shape()) == element_count(value.input(0).shape());
  return regroups ? value.input(0) : value;
}

Layout layout_of(Value value) {
  const auto* view = value.as<View>();
  return view != nullptr ? view->layout : Layout::dense(value.shape());
}

Value reshape(Value x, Dims shape) {
  if (!x.guards().equal(element_count(x.shape()), element_count(shape))) {
    fail("cannot reshape {} to {}", shape_text(x), to_string(hints(shape)));
  }
  return view(x, Layout::dense(std::move(shape)));
}

Axes axis_range(int begin, int end) {
  Axes axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Value permute(Value x, const Axes& order) {
  Axes axes;
  for (const int axis : order) axes.push_back(checked_axis(axis, x.rank()));
  const Axes all = axis_range(0, x.rank());
  if (!std::is_permutation(axes.begin(), axes.end(), all.begin(), all.end())) {
    fail("{} is not an order of the axes of {}", to_string(Shape(order.begin(), order.end())),
         shape_text(x));
  }
  return view(x, Layout::dense(x.shape()).permuted(axes));
}

Value move_axis(Value x, int from, int to) {
  from = checked_axis(from, x.rank());
  Axes order = axis_range(0, x.rank());
  order.erase(order.begin() + from);
  order.insert(order.begin() + checked_axis(to, x.rank()), from);
  return permute(x, order);
}

Value unsqueeze(Value x, int axis) {
  Dims shape = x.shape();
  shape.insert(shape.begin() + checked_axis(axis, x.rank() + 1), 1);
  return reshape(x, std::move(shape));
}

Value squeeze(Value x, int axis) {
  axis = checked_axis(axis, x.rank());
  if (!x.guards().equal(x.dim(axis), 1)) {
    fail("cannot remove axis {} of {}: its size is not 1", axis, shape_text(x));
  }
  Layout layout = Layout::dense(x.shape());
  layout.shape.erase(layout.shape.begin() + axis);
  layout.strides.erase(layout.strides.begin() + axis);
  return view(x, std::move(layout));
}

Value slice(Value x, int axis, const Dim& start, const Dim& count, std::int64_t step) {
  axis = checked_axis(axis, x.rank());
  Layout layout = Layout::dense(x.shape());
  layout.shape[axis] = count;
  if (count != 0) layout.offset = start * layout.strides[axis];
  // A step that is never taken may be too large to multiply.
  layout.strides[axis] = count == 0 || count == 1 ? 0 : layout.strides[axis] * step;
  return view(x, std::move(layout));
}

Dims broadcast_shapes(Guards& guards, const Dims& a, const Dims& b) {
  if (a.size() < b.size()) {
    Dims padded(b.size() - a.size(), 1);
    padded.insert(padded.end(), a.begin(), a.end());
    return broadcast_shapes(guards, padded, b);
  }
  Dims shape = a;
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    Dim& size = shape[a.size() - b.size() + axis];
    const Dim& other = b[axis];
    if (other == 1) continue;
    if (size == 1) {
      size = other;
    } else if (size.hint() == other.hint()) {
      guards.equal(size, other);
      if (other.is_constant()) size = other;
    } else if (size.hint() == 1) {
      guards.fix(size);
      size = other;
    } else if (other.hint() == 1) {
      guards.fix(other);
    } else {
      fail("shapes {} and {} do not broadcast", to_string(hints(a)), to_string(hints(b)));
    }
  }
  return shape;
}

Value broadcast_to(Value x, const Dims& shape) {
  if (x.shape() == shape) return x;
  const auto refuse = [&] {
    fail("cannot broadcast {} to {}", shape_text(x), to_string(hints(shape)));
  };
  const int extra = static_cast<int>(shape.size()) - x.rank();
  if (extra < 0) refuse();
  const Layout source = Layout::dense(x.shape());
  Layout layout{shape, Dims(shape.size()), 0};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim& size = x.dim(axis);
    if (size == 1) continue;
    if (size.hint() == shape[extra + axis].hint()) {
      x.guards().equal(size, shape[extra + axis]);
      layout.strides[extra + axis] = source.strides[axis];
    } else if (!x.guards().equal(size, 1)) {
      refuse();
    }
  }
  return view(x, std::move(layout));
}

}  // namespace roost
