// DLPack 1.x in both directions. nanobind reads and writes the capsules, but for their headers.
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
/// DLPack's major and minor version.
using Version = std::pair<std::uint32_t, std::uint32_t>;
using Code = nb::dlpack::dtype_code;

constexpr std::string_view kCudaPrefix = "cuda:";
/// The `stream` of a consumer that names none for Roost to follow.
constexpr std::int64_t kNoStream = -1;

/// How a DLManagedTensorVersioned starts. Only the flags depend on the major version.
struct Header {
  static constexpr std::uint64_t kReadOnly = 1;
  static constexpr std::uint64_t kIsCopied = 2;

  std::uint32_t major_version;
  std::uint32_t minor_version;
  void* context;
  void (*deleter)(Header*);
  std::uint64_t flags;
};

/// Null for a capsule from before DLPack 1.0, which has none.
Header* header_of(nb::handle capsule) {
  constexpr const char* kName = "dltensor_versioned";
  if (PyCapsule_IsValid(capsule.ptr(), kName) == 0) return nullptr;
  return static_cast<Header*>(PyCapsule_GetPointer(capsule.ptr(), kName));
}

[[noreturn]] void refuse_export(std::string_view reason) { raise_error("ExportError", reason); }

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

/// With none, lending waits for Roost's work instead: a consumer has no other way to do so.
std::optional<Stream> consumer_stream(nb::handle stream) {
  if (stream.is_none()) return Stream{};
  return stream.equal(nb::int_(kNoStream)) ? std::nullopt : to_stream(stream);
}

/// The device whose memory the consumer gets, if it asks for this place.
Device export_device(const Tensor& tensor, const Place& place) {
  if (place.first == nb::device::vulkan::value) {
    refuse_export(
        "the memory of a discrete Vulkan device cannot be shared: ask for the CPU as the device, "
        "which gives a copy");
  }
  if (place == place_of(tensor.device())) return tensor.device();
  try {
    Device device = device_at(place);
    if (place_of(device) == place) return device;
  } catch (const Error& error) {
    refuse_export(error.what());
  }
  refuse_export(
      fmt::format("Roost has no memory on DLPack device ({}, {})", place.first, place.second));
}

nb::object to_dlpack(const Tensor& self, nb::handle stream,
                     const std::optional<Version>& max_version,
                     const std::optional<Place>& dl_device, std::optional<bool> copy) {
  if (self.dtype() == DType::string) refuse_export("DLPack has no strings");
  const Place place = dl_device.value_or(place_of(self.device()));
  const Device device = export_device(self, place);
  const bool moves = device != self.device();
  if (copy == false && (moves || lends_as_copy(self))) {
    refuse_export(
        "only a copy can be exported: the tensor is read-only, has a negative stride, or is on "
        "another device");
  }
  const bool copies = moves || copy == true;
  const Tensor source = copies ? copy_to(self, device) : self;
  const auto consumer = device.unified() ? std::nullopt : consumer_stream(stream);
  auto owned = std::make_unique<Loan>(without_gil([&] { return lend(source, consumer); }));
  const Loan& loan = *owned;
  const nb::capsule owner(owned.release(),
                          [](void* ended) noexcept { delete static_cast<Loan*>(ended); });

  const std::vector<std::size_t> shape(self.shape().begin(), self.shape().end());
  void* data = self.size() == 0 ? nullptr : loan.data.get();
  nb::ndarray<nb::array_api> array(data, shape.size(), shape.data(), owner, loan.strides.data(),
                                   to_dlpack_dtype(self.dtype()), place.first, place.second);
  nb::object capsule = array.cast().attr("__dlpack__")("max_version"_a = max_version);
  Header* header = header_of(capsule);
  if (header != nullptr && (copies || loan.copied)) header->flags |= Header::kIsCopied;
  return capsule;
}

// `options` are for the source's __dlpack__.
Tensor borrow(nb::handle source, nb::handle stream, const nb::dict& options) {
  if (nb::isinstance<Tensor>(source)) return nb::cast<Tensor>(source);
  const auto given = to_stream(stream);
  const nb::object exported =
      nb::module_::import_("roost._dlpack")
          .attr("export")(
              source,
              given ? nb::cast(reinterpret_cast<std::uintptr_t>(given->handle)) : nb::none(),
              options);
  const nb::object capsule = exported[0];

  const Header* header = header_of(capsule);
  if (header != nullptr && header->major_version != nb::dlpack::major_version) {
    fail("{} exported DLPack {}.{}, but Roost reads {}.x", nb::inst_name(source).c_str(),
         header->major_version, header->minor_version, nb::dlpack::major_version);
  }
  const bool read_only = header != nullptr && (header->flags & Header::kReadOnly) != 0;
  nb::ndarray<nb::ro> array;
  if (!PyCapsule_CheckExact(capsule.ptr()) || !nb::try_cast(capsule, array, false)) {
    fail("{} did not export a DLPack capsule", nb::inst_name(source).c_str());
  }
  const DType dtype = from_dlpack_dtype(array.dtype());
  const Device device = device_at({array.device_type(), array.device_id()});
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  const WrapOptions wrapping = {
      .strides = Shape(array.stride_ptr(), array.stride_ptr() + array.ndim()),
      // The array goes with the function that holds it, and takes the GIL to do so.
      .deleter = [array] {},
      .stream = to_stream(exported[1]),
      .read_only = read_only,
  };
  return without_gil(
      [&] { return wrap(const_cast<void*>(array.data()), dtype, shape, device, wrapping); });
}

Tensor import_dlpack(nb::handle source, nb::handle device, std::optional<bool> copy,
                     nb::handle stream) {
  const std::optional<Device> target =
      device.is_none() ? std::nullopt : std::optional(to_device(device));
  const nb::dict options;
  if (copy == false) {
    options["copy"] = false;
  } else if (target && target->unified()) {
    options["dl_device"] = place_of(*target);
  }
  const Tensor shared = borrow(source, stream, options);
  const bool moves = target && *target != shared.device();
  if (moves && copy == false) {
    raise_error("CopyNeededError", fmt::format("the memory is on {}, so {} needs a copy",
                                               shared.device().name(), target->name()));
  }
  return moves || copy == true ? copy_to(shared, target.value_or(shared.device())) : shared;
}

}  // namespace

Tensor from_dlpack(nb::handle source, nb::handle stream) {
  return borrow(source, stream, nb::dict());
}

void bind_dlpack(nb::module_& module, nb::class_<Tensor>& tensor) {
  tensor
      .def("__dlpack__", &to_dlpack, nb::kw_only(), "stream"_a = nb::none(),
           "max_version"_a = nb::none(), "dl_device"_a = nb::none(), "copy"_a = nb::none())
      .def("__dlpack_device__", [](const Tensor& self) { return place_of(self.device()); });
  module.def("from_dlpack", &import_dlpack, "x"_a.none(), nb::kw_only(), "device"_a = nb::none(),
             "copy"_a = nb::none(), "stream"_a = nb::none(),
             "A borrowed tensor over another library's memory, or a copy if `copy` is true or "
             "`device` is another. With `copy` false it never copies. Roost's work on the memory "
             "keeps the order of `stream`, which must outlive it. The default is torch's current "
             "stream for a torch tensor, and else CUDA's default stream.");
}

}  // namespace roost::python
