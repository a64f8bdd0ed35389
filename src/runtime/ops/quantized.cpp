#include <algorithm>

#include "graph/build.h"
#include "roost/ops.h"
#include "runtime/ops/op_programs.h"
#include "runtime/ops/quantized_codes.h"
#include "tensor/fail.h"
#include "tensor/quantization.h"

namespace roost::ops {
namespace {

/// What a tracer must know of a quantized tensor, beyond the shapes of its parts.
struct Format {
  Quantization scheme;
  /// The room left in the last byte of each row.
  std::int64_t unused_codes = 0;

  Format(const Quantization& checked, const Shape& shape) : scheme(checked) {
    // A block longer than its axis is the whole axis, and must not be padded to.
    if (scheme.axis) {
      const std::int64_t longest = std::max<std::int64_t>(shape[*scheme.axis], 1);
      scheme.block_size = std::min(scheme.block_size, longest);
    }
    const std::int64_t per_byte = 8 / bits_of(scheme.type);
    if (!shape.empty()) unused_codes = (per_byte - shape.back() % per_byte) % per_byte;
  }

  Signature signature(std::string_view name, Precision precision = Precision::exact) const {
    return {name,
            {static_cast<std::int64_t>(scheme.type), scheme.axis.value_or(-1), scheme.block_size,
             scheme.zero_points ? 1 : 0, unused_codes},
            precision};
  }

  /// Operands start with the data or its codes, the scales, and any zero points.
  CodeParameters parameters(const Values& operands) const {
    return {operands[1], scheme.zero_points ? std::optional(operands[2]) : std::nullopt};
  }

  Factor decoded(const Values& operands) const {
    Dims shape = operands[0].shape();
    if (!shape.empty()) shape.back() = shape.back() * (8 / bits_of(scheme.type)) - unused_codes;
    return decode(operands[0], shape, scheme, parameters(operands));
  }

  /// Each field of the bytes is a matrix of its own, so that only the results are interleaved.
  Value multiplied(Value left, const Values& operands) const {
    const Value packed = operands[0];
    const std::int64_t per_byte = 8 / bits_of(scheme.type);
    if (per_byte == 1 || packed.rank() != 2 || left.rank() == 0 ||
        element_count(packed.shape()).hint() == 0 ||
        !left.guards().equal(left.dim(-1), packed.dim(0))) {
      return roost::matmul(left, decoded(operands));
    }
    Dims shape = left.shape();
    const Dim rows = element_count(std::span(shape).first(shape.size() - 1));
    const Dim columns = packed.dim(1) * per_byte;
    shape.back() = columns - unused_codes;
    const Factor fields = decode_by_field(packed, scheme, parameters(operands));
    const Value parts = roost::matmul(reshape(left, {rows, packed.dim(0)}), fields);
    return reshape(slice(reshape(move_axis(parts, 0, -1), {rows, columns}), 1, 0, shape.back()),
                   shape);
  }
};

std::vector<Tensor> operands_of(const Tensor& first, const Tensor& scales,
                                const std::optional<Tensor>& zero_points) {
  std::vector operands = {first, scales};
  if (zero_points) operands.push_back(*zero_points);
  return operands;
}

std::vector<Tensor> operands_of(const QuantizedTensor& tensor) {
  return operands_of(tensor.packed(), tensor.scales(), tensor.zero_points());
}

/// A tensor on the device that no one can change afterwards.
Tensor settled_on(const Device& device, const Tensor& tensor, OnStream stream) {
  const Tensor resident = tensor.to(device);
  return resident.borrowed() ? resident.copy(0, {}, stream) : resident;
}

}  // namespace

QuantizedTensor quantize(const Tensor& input, const Quantization& scheme, OnStream stream) {
  const Format format(checked_scheme(scheme, input.shape()), input.shape());
  const auto trace = [format](Graph& /*graph*/, const Values& operands) {
    if (!is_float(operands[0].dtype()) || size_of(operands[0].dtype()) == 1) {
      fail("input must be a float of 16 bits or more, not {}", name_of(operands[0].dtype()));
    }
    const CodeParameters parameters = fit_parameters(operands[0], format.scheme);
    Values results = {encode(operands[0], format.scheme, parameters), parameters.scales};
    if (parameters.zero_points) results.push_back(*parameters.zero_points);
    return results;
  };
  const std::vector<Tensor> parts =
      run_op(format.signature("quantize"), {&input, 1}, stream, trace);
  return {input.shape(), scheme, parts[0], parts[1],
          scheme.zero_points ? std::optional(parts[2]) : std::nullopt};
}

QuantizedTensor quantize(const Tensor& input, const Quantization& scheme, const Tensor& scales,
                         const std::optional<Tensor>& zero_points, OnStream stream) {
  const Quantization checked = checked_scheme(scheme, input.shape());
  check_parameters(checked, input.shape(), scales, zero_points);
  const Format format(checked, input.shape());
  const auto trace = [format](Graph& /*graph*/, const Values& operands) {
    require_float(operands[0], "input");
    return Values{encode(operands[0], format.scheme, format.parameters(operands))};
  };
  const Tensor packed =
      run_op(format.signature("quantize"), operands_of(input, scales, zero_points), stream, trace)
          .front();
  const Device device = packed.device();
  return {input.shape(), scheme, packed, settled_on(device, scales, stream),
          zero_points ? std::optional(settled_on(device, *zero_points, stream)) : std::nullopt};
}

Tensor dequantize(const QuantizedTensor& input, OnStream stream) {
  const Format format(input.scheme(), input.shape());
  const auto trace = [format](Graph& /*graph*/, const Values& operands) {
    const DType dtype = operands[1].dtype();
    return Values{roost::cast(dequantized(format.decoded(operands), dtype), dtype)};
  };
  return run_op(format.signature("dequantize"), operands_of(input), stream, trace).front();
}

Tensor matmul(const Tensor& input, const QuantizedTensor& other, Precision precision,
              OnStream stream) {
  const Format format(other.scheme(), other.shape());
  const auto trace = [format](Graph& /*graph*/, const Values& operands) {
    const Value left = operands.back();
    require_float(left, "input");
    return Values{format.multiplied(left, operands)};
  };
  std::vector<Tensor> operands = operands_of(other);
  operands.push_back(input);
  return run_op(format.signature("quantized matmul", precision), operands, stream, trace).front();
}

}  // namespace roost::ops
