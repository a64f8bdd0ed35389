#include "graph/layout.h"

#include <cstdlib>

#include "graph/guards.h"

namespace roost {
namespace {

Dims row_major_strides(const Dims& shape) {
  Dims strides(shape.size());
  Dim stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = shape[axis] == 1 ? 0 : stride;
    if (axis > 0) stride = stride * shape[axis];
  }
  return strides;
}

// Writes a row-major distance as a step along each axis. Any exact split will do, since compose
// checks that no axis overflows into the next.
Dims split(Dim distance, const Dims& units) {
  Dims steps(units.size());
  for (std::size_t axis = 0; axis < units.size(); ++axis) {
    const Dim& unit = units[axis];
    if (const std::optional<Dim> exact = exact_div(distance, unit)) {
      steps[axis] = *exact;
      break;
    }
    if (std::abs(distance.hint()) < unit.hint()) continue;
    if (distance.is_constant() && unit.is_constant()) {
      steps[axis] = distance.hint() / unit.hint();
    } else if (const Dim whole = floor_div(distance, unit);
               (distance - whole * unit).is_constant()) {
      steps[axis] = whole;
    }
    distance = distance - steps[axis] * unit;
  }
  return steps;
}

}  // namespace

Layout Layout::dense(Dims shape) {
  Dims strides = row_major_strides(shape);
  return {std::move(shape), std::move(strides), 0};
}

bool Layout::is_dense() const {
  if (offset != 0) return false;
  Dim stride = 1;
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (strides[axis] != (shape[axis] == 1 ? 0 : stride)) return false;
    if (axis > 0) stride = stride * shape[axis];
  }
  return true;
}

Layout Layout::permuted(std::span<const int> order) const {
  Layout result{{}, {}, offset};
  for (const int axis : order) {
    result.shape.push_back(shape[axis]);
    result.strides.push_back(strides[axis]);
  }
  return result;
}

Layout Layout::axes(int begin, int end) const {
  return {Dims(shape.begin() + begin, shape.begin() + end),
          Dims(strides.begin() + begin, strides.begin() + end), offset};
}

Layout Layout::coalesced() const {
  Layout result{{}, {}, offset};
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 1) continue;
    if (result.rank() > 0 && result.strides.back() == strides[axis] * shape[axis]) {
      result.shape.back() = result.shape.back() * shape[axis];
      result.strides.back() = strides[axis];
    } else {
      result.shape.push_back(shape[axis]);
      result.strides.push_back(strides[axis]);
    }
  }
  return result;
}

Layout Layout::normalized() && {
  for (int axis = 0; axis < rank(); ++axis) {
    if (shape[axis] == 1) strides[axis] = 0;
  }
  return std::move(*this);
}

Layout Layout::substitute(std::span<const Dim> symbols) const {
  return Layout{roost::substitute(shape, symbols), roost::substitute(strides, symbols),
                offset.substitute(symbols)}
      .normalized();
}

bool repeats_elements(const Layout& layout) {
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.shape[axis] != 1 && layout.strides[axis] == 0) return true;
  }
  return false;
}

std::optional<Layout> compose(const Layout& outer, const Layout& inner, Guards& guards) {
  if (outer.shape == inner.shape && outer.is_dense()) return inner;
  const Layout source = inner.coalesced();
  Layout result{outer.shape, Dims(outer.rank()), source.offset};
  if (source.rank() == 0 || element_count(outer.shape).hint() == 0) return result;
  if (element_count(source.shape).hint() == 0) return std::nullopt;

  const Dims units = row_major_strides(source.shape);
  Dims lowest = split(outer.offset, units);
  Dims highest = lowest;
  for (int j = 0; j < source.rank(); ++j) {
    result.offset = result.offset + lowest[j] * source.strides[j];
  }
  for (int i = 0; i < outer.rank(); ++i) {
    const Dims steps = split(outer.strides[i], units);
    for (int j = 0; j < source.rank(); ++j) {
      if (steps[j] == 0) continue;
      result.strides[i] = result.strides[i] + steps[j] * source.strides[j];
      if (j == 0) continue;
      const bool forward = steps[j].hint() >= 0;
      if (!guards.can_assume_less_equal(0, forward ? steps[j] : -steps[j])) return std::nullopt;
      Dim& reach = forward ? highest[j] : lowest[j];
      reach = reach + steps[j] * (outer.shape[i] - 1);
    }
  }
  // The first axis cannot overflow if the others do not, as `outer` stays inside its source.
  for (int j = 1; j < source.rank(); ++j) {
    if (!guards.can_assume_less_equal(0, lowest[j]) ||
        !guards.can_assume_less_equal(highest[j], source.shape[j] - 1)) {
      return std::nullopt;
    }
  }
  return result;
}

}  // namespace roost
