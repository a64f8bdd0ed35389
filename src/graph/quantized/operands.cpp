#include "graph/quantized/operands.h"

#include <algorithm>
#include <cmath>

#include "graph/quantized/integer_range.h"

namespace roost {
namespace {

bool is_of(Bytes kind, DType dtype) {
  return kind == Bytes::floats ? is_float8(dtype) : byte_range(dtype).has_value();
}

bool is_narrowed(Value x) {
  return is_map(x, Function::cast) && is_float(x.dtype()) && size_of(x.dtype()) == 2 &&
         x.input(0).dtype() == DType::float32;
}

bool are_float8_zeros(Value zero) {
  if (const std::optional<Scalar> number = known_scalar(zero)) return number->real == 0;
  const std::optional<Value> bytes = bytes_under(zero, Bytes::floats);
  const auto* constant = bytes ? viewed(*bytes).as<Constant>() : nullptr;
  return constant != nullptr && std::ranges::all_of(constant->tensor.bytes(),
                                                    [](std::byte x) { return x == std::byte{}; });
}

// A single zero point has become a float constant by now.
std::optional<Value> as_code(Value zero, Value codes) {
  if (is_float8(codes.dtype()))
    return are_float8_zeros(zero) ? std::optional(scalar_like(codes, 0)) : std::nullopt;
  const std::optional<Scalar> number = known_scalar(zero);
  if (!number) {
    const std::optional<Value> bytes = bytes_under(zero);
    return bytes && bytes->dtype() == codes.dtype() ? bytes : std::nullopt;
  }
  const IntegerRange range = byte_range(codes.dtype()).value();
  const double real = number->real;
  const bool is_code = real == std::floor(real) && real >= static_cast<double>(range.low) &&
                       real <= static_cast<double>(range.high);
  return is_code ? std::optional(scalar_like(codes, real)) : std::nullopt;
}

std::optional<Factor> scaled_codes(Value steps, Value scales, Bytes kind) {
  const bool has_zero = is_map(steps, Function::sub);
  const std::optional<Value> codes = bytes_under(has_zero ? steps.input(0) : steps, kind);
  if (!codes) return std::nullopt;
  const std::optional<Value> zero =
      has_zero ? as_code(steps.input(1), *codes) : scalar_like(*codes, 0);
  return zero ? std::optional(quantized(*codes, zero, scales)) : std::nullopt;
}

}  // namespace

std::optional<Value> bytes_under(Value x, Bytes kind) {
  if (is_map(x, Function::cast))
    return is_of(kind, x.input(0).dtype()) ? std::optional(x.input(0)) : std::nullopt;
  if (x.as<View>() == nullptr && x.as<Concat>() == nullptr) return std::nullopt;
  Values inputs;
  for (const Value input : x.node().inputs) {
    const std::optional<Value> bytes = bytes_under(input, kind);
    if (!bytes || (!inputs.empty() && bytes->dtype() != inputs[0].dtype())) return std::nullopt;
    inputs.push_back(*bytes);
  }
  if (x.as<View>() != nullptr) return view(inputs[0], layout_of(x));
  return concat(inputs, x.as<Concat>()->axis);
}

std::optional<Factor> codes_under(Value x, Bytes kind) {
  if (x.as<View>() != nullptr) {
    const std::optional<Factor> whole = codes_under(x.input(0), kind);
    if (!whole) return std::nullopt;
    return with_parts(*whole, [&](Value part) { return view(part, layout_of(x)); });
  }
  if (is_narrowed(x)) return codes_under(x.input(0), kind);
  if (!is_map(x, Function::mul) || x.dtype() != DType::float32) return std::nullopt;
  const std::optional<Factor> found = scaled_codes(x.input(0), x.input(1), kind);
  return found ? found : scaled_codes(x.input(1), x.input(0), kind);
}

std::vector<Factor> codes_under_columns(Value x, Bytes kind) {
  if (is_narrowed(x)) x = x.input(0);
  const bool is_joined = x.as<Concat>() != nullptr && x.as<Concat>()->axis == x.rank() - 1;
  std::vector<Factor> found;
  for (const Value part : is_joined ? x.node().inputs : Values{x}) {
    const std::optional<Factor> codes = codes_under(part, kind);
    if (!codes) return {};
    if (!found.empty() && codes->values.dtype() != found[0].values.dtype()) return {};
    found.push_back(*codes);
  }
  return found;
}

std::optional<Value> once_along(Value x, const Axes& axes) {
  const Dims strides = layout_of(x).strides;
  Layout first = Layout::dense(x.shape());
  for (const int axis : axes) {
    if (strides[axis] != 0) return std::nullopt;
    first.shape[axis] = 1;
  }
  return view(x, std::move(first));
}

Value padded(Value x, int axis, const Dim& size) {
  Dims rest = x.shape();
  rest[axis] = size - x.dim(axis);
  return rest[axis] == 0 ? x : concat({x, broadcast_to(scalar_like(x, 0), rest)}, axis);
}

}  // namespace roost
