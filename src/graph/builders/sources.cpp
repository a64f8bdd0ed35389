#include <array>

#include "graph/build.h"
#include "graph/derived_dims.h"
#include "graph/undecided.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

void require_no_input(Value x) {
  for (const Value source : reachable({x})) {
    if (source.as<Input>() != nullptr) throw Undecided(x);
  }
}

}  // namespace

int checked_axis(std::int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Value constant(Graph& graph, Tensor host_tensor) {
  const DType dtype = host_tensor.dtype();
  if (dtype == DType::string) fail("no op computes on strings");
  Dims shape = to_dims(host_tensor.shape());
  return graph.add(Constant{std::move(host_tensor)}, {}, dtype, std::move(shape));
}

Value scalar(Graph& graph, DType dtype, Scalar value) {
  if (dtype == DType::string) fail("no op computes on strings");
  const auto bytes = std::make_shared<std::array<std::byte, sizeof(double)>>();
  store_scalar(dtype, value, bytes->data());
  return constant(graph, host_view(bytes->data(), dtype, {}, bytes));
}

Value scalar_like(Value like, double value) {
  return scalar(like.graph(), like.dtype(), Scalar::of_real(value));
}

Value dim_values(Graph& graph, Dims elements) {
  const Dim count = std::ssize(elements);
  return graph.add(DimValues{std::move(elements)}, {}, DType::int64, {count});
}

Value dim_value(Graph& graph, Dim element) {
  return graph.add(DimValues{{std::move(element)}}, {}, DType::int64, {});
}

Value iota(Graph& graph, Dim count, DType dtype) {
  if (dtype != DType::int32 && dtype != DType::int64) {
    return cast(iota(graph, std::move(count)), dtype);
  }
  return graph.add(Iota{}, {}, dtype, {std::move(count)});
}

Value coordinate(Graph& graph, const Dims& shape, int axis, DType dtype) {
  axis = checked_axis(axis, static_cast<int>(shape.size()));
  Layout layout{shape, Dims(shape.size()), 0};
  layout.strides[axis] = 1;
  return view(iota(graph, shape[axis], dtype), std::move(layout));
}

Tensor fixed_elements(Value x) {
  require_no_input(x);
  return x.graph().fix(x);
}

Dims fixed_dims(Value x) {
  if (std::optional<Dims> known = known_dims(x)) return std::move(*known);
  constexpr std::int64_t kMostDims = 1 << 16;
  if (const std::int64_t count = element_count(x.shape()).hint(); count > kMostDims) {
    fail("a list of sizes or axes has {} elements; the limit is {}", count, kMostDims);
  }
  if (!x.node().constant && element_count(x.shape()).hint() <= kMostDerivedDims) {
    require_no_input(x);
    return derived_dims(x);
  }
  const Tensor tensor = fixed_elements(x);
  const std::byte* data = tensor.state().data();
  Dims elements;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    elements.emplace_back(load_scalar(x.dtype(), data + i * size_of(x.dtype())).integer);
  }
  return elements;
}

std::optional<Scalar> known_scalar(Value x) {
  x = viewed(x);
  if (const auto* constant = x.as<Constant>()) {
    if (constant->tensor.size() != 1) return std::nullopt;
    return load_scalar(x.dtype(), constant->tensor.state().data());
  }
  const auto* values = x.as<DimValues>();
  if (values == nullptr || values->elements.empty()) return std::nullopt;
  for (const Dim& element : values->elements) {
    if (!element.is_constant() || element != values->elements.front()) return std::nullopt;
  }
  return Scalar::of_integer(values->elements.front().hint());
}

}  // namespace roost
