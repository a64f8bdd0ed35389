#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "arguments.h"
#include "arrays.h"
#include "roost/ops.h"
#include "tensor/fail.h"

namespace roost::python {
namespace {

Quantization to_scheme(const std::string& type, nb::handle axis, nb::handle block_size,
                       bool zero_points) {
  std::string known;
  for (int i = 0; i <= static_cast<int>(QuantizedType::float8_e5m2); ++i) {
    const auto candidate = static_cast<QuantizedType>(i);
    if (name_of(candidate) == type) {
      return {.type = candidate,
              .axis = to_optional_integer<int>(axis, "axis"),
              .block_size = to_integer<std::int64_t>(block_size, "block_size"),
              .zero_points = zero_points};
    }
    known += fmt::format(" {}", name_of(candidate));
  }
  refuse("type", "one of" + known, to_str(type));
}

std::optional<Tensor> keep_optional_tensor(nb::handle value, const Device& device) {
  return value.is_none() ? std::nullopt : std::optional(keep_tensor(value, device));
}

QuantizedTensor assemble(nb::handle shape, const std::string& type, const Tensor& packed,
                         nb::handle scales, nb::handle zero_points, nb::handle axis,
                         nb::handle block_size) {
  return {to_shape(shape, "shape"), to_scheme(type, axis, block_size, !zero_points.is_none()),
          packed, keep_tensor(scales, packed.device()),
          keep_optional_tensor(zero_points, packed.device())};
}

QuantizedTensor quantize(nb::handle input, const std::string& type, nb::handle axis,
                         nb::handle block_size, nb::handle scales, nb::handle zero_points,
                         nb::handle stream) {
  const Tensor numbers = view_tensor(input);
  const bool offset = !zero_points.is_none() && !zero_points.is(nb::bool_(false));
  const bool given_offset = offset && !zero_points.is(nb::bool_(true));
  if (offset && given_offset == scales.is_none()) {
    fail("scales and zero_points must both be given, or both be taken from the data");
  }
  const Quantization scheme = to_scheme(type, axis, block_size, offset);
  const auto on = to_stream(stream);
  if (scales.is_none()) return without_gil([&] { return ops::quantize(numbers, scheme, on); });

  const Tensor kept_scales = keep_tensor(scales, numbers.device());
  const auto kept_points =
      keep_optional_tensor(offset ? zero_points : nb::none(), numbers.device());
  return without_gil([&] { return ops::quantize(numbers, scheme, kept_scales, kept_points, on); });
}

Tensor dequantize(const QuantizedTensor& input, nb::handle stream) {
  const auto on = to_stream(stream);
  return without_gil([&] { return ops::dequantize(input, on); });
}

QuantizedTensor to(const QuantizedTensor& self, nb::handle device) {
  const Device target = to_device(device);
  return without_gil([&] { return self.to(target); });
}

std::string represent(const QuantizedTensor& self) {
  return fmt::format("roost.QuantizedTensor({} {} as {} on {})", name_of(self.dtype()),
                     to_string(self.shape()), name_of(self.scheme().type), self.device().name());
}

}  // namespace

void bind_quantization(nb::module_& module) {
  using Self = const QuantizedTensor&;
  nb::class_<QuantizedTensor>(module, "QuantizedTensor",
                              "Packed codes that stand for (code - zero_point) * scale.")
      .def(nb::new_(&assemble), "shape"_a, "type"_a, "packed"_a, "scales"_a,
           "zero_points"_a = nb::none(), nb::kw_only(), "axis"_a = nb::none(), "block_size"_a = 0)
      .def_prop_ro("shape", [](Self self) { return to_tuple(self.shape()); })
      .def_prop_ro(
          "dtype", [](Self self) { return to_numpy_dtype(self.dtype()); },
          "Of the numbers that it stands for, which is that of its scales.")
      .def_prop_ro("device", &QuantizedTensor::device)
      .def_prop_ro(
          "type", [](Self self) { return to_str(name_of(self.scheme().type)); },
          "Of the codes, such as \"int4\".")
      .def_prop_ro("axis", [](Self self) { return self.scheme().axis; })
      .def_prop_ro("block_size", [](Self self) { return self.scheme().block_size; })
      .def_prop_ro(
          "packed", [](Self self) { return self.packed(); },
          "uint8. Narrow codes are packed along the last axis, the first in the lowest "
          "bits, and each row starts a new byte.")
      .def_prop_ro("scales", [](Self self) { return self.scales(); })
      .def_prop_ro("zero_points", [](Self self) { return self.zero_points(); })
      .def("to", &to, "device"_a.none(), "It travels packed.")
      .def("__repr__", &represent);

  module.def(
      "quantize", &quantize, "input"_a, "type"_a = "int8", nb::kw_only(), "axis"_a = nb::none(),
      "block_size"_a = 0, "scales"_a = nb::none(), "zero_points"_a = nb::none(),
      "stream"_a = nb::none(),
      "Packs into int8, uint8, int4, uint4, int2, uint2, float8_e4m3fn or float8_e5m2. There "
      "is one scale, or one for each position of `axis`, or one for each `block_size` "
      "elements along it. Scales come from the range of the data unless they are given, as "
      "do zero points with zero_points=True.");
  module.def("dequantize", &dequantize, "input"_a, nb::kw_only(), "stream"_a = nb::none(),
             "The numbers that a quantized tensor stands for.");
}

}  // namespace roost::python
