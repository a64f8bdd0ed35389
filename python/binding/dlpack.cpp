// DLPack 1.x in both directions. nanobind reads and writes the capsules.
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>

#include <memory>

#include "arguments.h"
#include "arrays.h"
#include "roost/interop.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost::python {
namespace {

/// DLPack's device type, and the device's number.
using Place = std::pair<int, int>;
using Code = nb::dlpack::dtype_code;

constexpr std::string_view kCudaPrefix = "cuda:";
/// Two values of `stream` that name no stream which other threads could use.
constexpr std::int64_t kNoStream = -1;
constexpr std::int64_t kPerThreadStream = 2;

/// Unified memory is the CPU's, to other libraries.
Place place_of(const Device& device) {
  if (device.unified()) return {nb::device::cpu::value, 0};
  const std::string& name = device.name();
  return {name.starts_with(kCudaPrefix) ? nb::device::cuda::value : nb::device::vulkan::value,
          std::stoi(name.substr(name.find(':') + 1))};
}

Device device_at(const Place& place) {
  switch (place.first) {
    case nb::device::cpu::value:
    case nb::device::cuda_host::value: return host_device();
    case nb::device::cuda::value:
    case nb::device::cuda_managed::value:
      return without_gil([&] { return device(fmt::format("{}{}", kCudaPrefix, place.second)); });
    default: fail("DLPack device type {} is neither the CPU nor CUDA", place.first);
  }
}

Code code_of(DType dtype) {
  switch (dtype) {
    case DType::bfloat16: return Code::Bfloat;
    case DType::float8_e4m3fn: return Code::Float8_E4M3FN;
    case DType::float8_e5m2: return Code::Float8_E5M2;
    case DType::boolean: return Code::Bool;
    default:
      return is_float(dtype) ? Code::Float : is_signed_integer(dtype) ? Code::Int : Code::UInt;
  }
}

nb::dlpack::dtype to_dlpack_dtype(DType dtype) {
  return {.code = static_cast<std::uint8_t>(code_of(dtype)),
          .bits = static_cast<std::uint8_t>(8 * size_of(dtype)),
          .lanes = 1};
}

DType from_dlpack_dtype(nb::dlpack::dtype given) {
  for (int i = 0; i < static_cast<int>(DType::string); ++i) {
    if (to_dlpack_dtype(static_cast<DType>(i)) == given) return static_cast<DType>(i);
  }
  fail("Roost has no dtype for DLPack's code {} with {} bits and {} lanes", given.code, given.bits,
       given.lanes);
}

/// With none, lending waits for Roost's work instead.
std::optional<Stream> consumer_stream(nb::handle stream) {
  if (stream.is_none()) return Stream{};
  if (stream.equal(nb::int_(kNoStream)) || stream.equal(nb::int_(kPerThreadStream))) {
    return std::nullopt;
  }
  return to_stream(stream);
}

nb::object to_dlpack(const Tensor& self, nb::handle stream, nb::handle max_version,
                     const std::optional<Place>& dl_device, std::optional<bool> copy) {
  if (self.dtype() == DType::string) raise_error("ExportError", "DLPack has no strings");
  const Place place = dl_device.value_or(place_of(self.device()));
  if (place.first == nb::device::vulkan::value) {
    raise_error("ExportError",
                "the memory of a discrete Vulkan device cannot be shared: ask for the CPU as "
                "the device, which gives a copy");
  }
  const Device device = place == place_of(self.device()) ? self.device() : device_at(place);
  const bool moves = device != self.device();
  if (copy == false && (moves || lends_as_copy(self))) {
    raise_error("ExportError",
                "only a copy can be exported: the tensor is read-only, has a "
                "negative stride, or is on another device");
  }
  const Tensor source = moves || copy == true ? copy_to(self, device) : self;
  const auto consumer = device.unified() ? std::nullopt : consumer_stream(stream);
  auto owned = std::make_unique<Loan>(without_gil([&] { return lend(source, consumer); }));
  const Loan& loan = *owned;
  const nb::capsule owner(owned.release(),
                          [](void* ended) noexcept { delete static_cast<Loan*>(ended); });

  const std::vector<std::size_t> shape(self.shape().begin(), self.shape().end());
  const Place given = place_of(device);
  nb::ndarray<nb::array_api> array(loan.data.get(), shape.size(), shape.data(), owner,
                                   loan.strides.data(), to_dlpack_dtype(self.dtype()), given.first,
                                   given.second);
  return array.cast().attr("__dlpack__")("max_version"_a = max_version);
}

}  // namespace

Tensor from_dlpack(nb::handle source, nb::handle stream) {
  if (nb::isinstance<Tensor>(source)) return nb::cast<Tensor>(source);
  const auto given = to_stream(stream);
  const nb::object exported =
      nb::module_::import_("roost._dlpack")
          .attr("export")(source, given ? nb::cast(reinterpret_cast<std::uintptr_t>(given->handle))
                                        : nb::none());
  const nb::object capsule = exported[0];

  nb::ndarray<> writable;
  const bool read_only = !nb::try_cast(capsule, writable, false);
  nb::ndarray<nb::ro> array(writable);
  if (read_only && !nb::try_cast(capsule, array, false)) {
    fail("{} did not export a DLPack capsule", nb::inst_name(source).c_str());
  }
  const DType dtype = from_dlpack_dtype(array.dtype());
  const Device device = device_at({array.device_type(), array.device_id()});
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const WrapOptions options = {
      .strides = Shape(array.stride_ptr(), array.stride_ptr() + array.ndim()),
      // The array goes with the function that holds it, and takes the GIL to do so.
      .deleter = [array] {},
      .stream = to_stream(exported[1]),
      .read_only = read_only,
  };
  return without_gil(
      [&] { return wrap(const_cast<void*>(array.data()), dtype, shape, device, options); });
}

void bind_dlpack(nb::module_& module, nb::class_<Tensor>& tensor) {
  tensor
      .def("__dlpack__", &to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Tensor& self) { return place_of(self.device()); });
  module.def("from_dlpack", &from_dlpack, "x"_a.none(), nb::kw_only(), "stream"_a = nb::none(),
             "A borrowed tensor over another library's memory, with no copy. Roost's work on it "
             "keeps the order of `stream`, which must outlive it. The default is torch's current "
             "stream for a torch tensor, and else CUDA's default stream.");
}

}  // namespace roost::python
