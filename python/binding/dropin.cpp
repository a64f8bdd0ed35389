// What onnxruntime's options and errors mean, which the drop-in shares with the C library.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "arrays.h"
#include "dropin/errors.h"
#include "dropin/options.h"
#include "paths.h"

namespace roost::python {
namespace {

using dropin::Setup;

/// Any of these may be a path, and so need not be UTF-8.
std::string encoded(nb::handle text) {
  return to_path(nb::bytes(nb::module_::import_("os").attr("fsencode")(nb::str(text)))).string();
}

nb::object decoded(const std::string& text) {
  return nb::module_::import_("os").attr("fsdecode")(nb::bytes(text.data(), text.size()));
}

dropin::Entries to_entries(const nb::dict& given) {
  dropin::Entries entries;
  for (const auto& [key, value] : given) entries[encoded(key)] = encoded(value);
  return entries;
}

Setup set_up(const std::vector<std::pair<std::string, nb::dict>>& providers,
             const nb::dict& entries, nb::handle threads, bool own_threads,
             nb::handle shared_threads, bool deterministic, bool profiling,
             nb::handle optimized_model) {
  dropin::Options options = {
      .entries = to_entries(entries),
      .threads = to_integer<int>(threads, "a count of threads"),
      .own_threads = own_threads,
      .shared_threads = to_integer<int>(shared_threads, "a count of threads"),
      .deterministic = deterministic,
      .profiling = profiling,
      .optimized_model = encoded(optimized_model)};
  for (const auto& [name, given] : providers)
    options.providers.push_back({name, to_entries(given)});
  return without_gil([&] { return dropin::set_up(options); });
}

nb::dict providers_in_force(const Setup& self) {
  const nb::dict options;
  for (const auto& [key, value] : self.placement.provider.options) {
    options[decoded(key)] = decoded(value);
  }
  nb::dict providers;
  providers[to_str(self.placement.provider.name)] = options;
  // As in onnxruntime, the CPU comes last: the host runs loops, strings and shapes.
  providers[dropin::kCpu] = nb::dict();
  return providers;
}

nb::list warnings(const Setup& self) {
  nb::list texts;
  for (const std::string& text : self.warnings) texts.append(to_str(text));
  return texts;
}

std::optional<std::uintptr_t> stream(const Setup& self) {
  if (!self.placement.stream) return std::nullopt;
  return reinterpret_cast<std::uintptr_t>(self.placement.stream->handle);
}

/// `use` takes the model's bytes or its path, and runs without the GIL.
template <class Use>
auto with_model(nb::handle model, const Use& use) {
  if (nb::isinstance<nb::bytes>(model)) {
    const auto bytes = nb::borrow<nb::bytes>(model);
    const std::span contents(static_cast<const std::byte*>(bytes.data()), bytes.size());
    return without_gil([&] { return use(contents); });
  }
  const std::filesystem::path file = encoded(model);
  return without_gil([&] { return use(file); });
}

std::map<std::string, Tensor> copies_on_host(const nb::dict& arrays) {
  std::map<std::string, Tensor> copies;
  for (const auto& [name, array] : arrays) {
    copies.emplace(encoded(name), copy_to(view_tensor(array), device("cpu")));
  }
  return copies;
}

Session open(const Setup& self, nb::handle model, const nb::dict& shared, const nb::dict& external,
             const nb::dict& files) {
  onnx::Supplies supplies = {.shared = copies_on_host(shared),
                             .external = copies_on_host(external)};
  std::vector<Tensor> views;
  for (const auto& [location, array] : files) {
    const std::span bytes = views.emplace_back(view_tensor(array)).bytes();
    supplies.files[encoded(location)] = {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
  }
  return with_model(model, [&](const auto& given) { return self.open(given, supplies); });
}

void save_model(const Setup& self, nb::handle model, const Session& opened) {
  with_model(model, [&](const auto& given) { self.save_model(given, opened); });
}

void set_overrides(std::optional<std::string> device, const std::optional<std::string>& precision) {
  dropin::set_overrides(
      {std::move(device), precision ? std::optional(to_precision(*precision)) : std::nullopt});
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const dropin::CodedError& error) {
    const nb::object raised =
        nb::module_::import_("roost.onnxruntime._errors")
            .attr("refusal")(static_cast<int>(error.code()), to_str(error.what()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

}  // namespace

void bind_dropin(nb::module_& module) {
  nb::register_exception_translator(&translate);
  module.def("error_code_of",
             [](std::string_view text) { return static_cast<int>(dropin::code_of(text)); });
  module.def("all_providers", &dropin::all_providers);
  module.def("available_providers", &dropin::available_providers);
  module.def("set_overrides", &set_overrides, "device"_a.none(), "precision"_a.none());
  module.def("overridden_device", [] { return dropin::overrides().device; });

  nb::class_<Setup>(module, "Setup")
      .def(nb::new_(&set_up), "providers"_a, "entries"_a, "threads"_a, "own_threads"_a,
           "shared_threads"_a, "deterministic"_a, "profiling"_a, "optimized_model"_a)
      .def_prop_ro("device", [](const Setup& self) { return self.placement.device; })
      .def_prop_ro("precision",
                   [](const Setup& self) { return dropin::precision_name(self.session.precision); })
      .def_prop_ro("threads", [](const Setup& self) { return self.session.threads; })
      .def_prop_ro("stream", &stream)
      .def_prop_ro("providers", &providers_in_force)
      .def_prop_ro("warnings", &warnings)
      .def("open", &open)
      .def("save_model", &save_model);
}

}  // namespace roost::python
