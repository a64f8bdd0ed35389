#include "profile.h"

#include <nanobind/stl/optional.h>

#include "arrays.h"

namespace roost::python {
namespace {

nb::object profile_type() { return nb::module_::import_("roost._profile").attr("Profile"); }

template <class... Fields>
nb::object make(const char* type, Fields&&... fields) {
  return profile_type().attr(type)(std::forward<Fields>(fields)...);
}

template <class Element>
nb::tuple convert(const std::vector<Element>& elements);

nb::object convert(std::int64_t number) { return nb::int_(number); }

nb::object convert(const std::string& text) { return to_str(text); }

nb::object convert(const Profile::Input& input) {
  return make("Input", "name"_a = convert(input.name), "dtype"_a = to_numpy_dtype(input.dtype),
              "shape"_a = convert(input.shape), "symbolic_shape"_a = convert(input.symbolic_shape),
              "fixed"_a = input.fixed);
}

nb::object convert(const Profile::Kernel& kernel) {
  return make("Kernel", "operation"_a = convert(kernel.operation),
              "description"_a = convert(kernel.description), "nodes"_a = convert(kernel.nodes),
              "bytes"_a = kernel.bytes, "operations"_a = kernel.operations,
              "seconds"_a = kernel.seconds, "floor_seconds"_a = kernel.floor_seconds,
              "compute_bound"_a = kernel.compute_bound, "distance"_a = kernel.distance());
}

nb::object convert(const Profile::Temporary& temporary) {
  return make("Temporary", "offset"_a = temporary.offset, "bytes"_a = temporary.bytes,
              "first_kernel"_a = temporary.first_kernel, "last_kernel"_a = temporary.last_kernel);
}

nb::object convert(const Profile::Arena& arena) {
  return make("Arena", "bytes"_a = arena.bytes, "peak_bytes"_a = arena.peak_bytes,
              "temporaries"_a = convert(arena.temporaries));
}

nb::object convert(const Profile::Segment& segment) {
  return make("Segment", "title"_a = convert(segment.title), "device"_a = convert(segment.device),
              "runs"_a = segment.runs, "inputs"_a = convert(segment.inputs),
              "growing_inputs"_a = segment.growing_inputs, "guards"_a = convert(segment.guards),
              "kernels"_a = convert(segment.kernels), "arena"_a = convert(segment.arena),
              "weight_bytes"_a = segment.weight_bytes);
}

nb::object convert(const Profile::Transfer& transfer) {
  return make("Transfer", "name"_a = convert(transfer.name), "source"_a = convert(transfer.source),
              "destination"_a = convert(transfer.destination), "bytes"_a = transfer.bytes,
              "reason"_a = convert(transfer.reason), "count"_a = transfer.count,
              "position"_a = transfer.position);
}

nb::object convert(const Profile::HostNode& node) {
  return make("HostNode", "label"_a = convert(node.label), "count"_a = node.count,
              "position"_a = node.position);
}

nb::object convert(const Profile::Roofline& roofline) {
  nb::dict rates;
  for (const auto& [dtype, rate] : roofline.operations_per_second) {
    rates[to_str(name_of(dtype))] = rate;
  }
  return make("Roofline", "bytes_per_second"_a = roofline.bytes_per_second,
              "operations_per_second"_a = rates);
}

template <class Element>
nb::tuple convert(const std::vector<Element>& elements) {
  nb::list list;
  for (const Element& element : elements) list.append(convert(element));
  return nb::tuple(list);
}

}  // namespace

nb::object to_python(const Profile& profile) {
  return profile_type()(
      "device"_a = convert(profile.device), "segments"_a = convert(profile.segments),
      "transfers"_a = convert(profile.transfers), "host_nodes"_a = convert(profile.host_nodes),
      "roofline"_a = profile.roofline ? convert(*profile.roofline) : nb::none(),
      "seconds"_a = profile.seconds());
}

}  // namespace roost::python
