#include "roost/session.h"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <unordered_set>

#include "arguments.h"
#include "arrays.h"
#include "dropin/model.h"
#include "interruptibly.h"
#include "maps.h"
#include "onnx/definitions.h"
#include "onnx/registry.h"
#include "paths.h"
#include "profile.h"
#include "runtime/session_state.h"
#include "runtime/testing.h"
#include "tensor/fail.h"

namespace roost::python {
namespace {

SessionOptions to_options(nb::handle device, const std::string& precision, int threads,
                          bool deterministic, const nb::bytes& external_data_folder) {
  return {.device = to_device(device).name(),
          .precision = to_precision(precision),
          .threads = threads,
          .deterministic = deterministic,
          .external_data_folder = to_path(external_data_folder)};
}

Session open_file(const nb::bytes& path, const SessionOptions& options) {
  const std::filesystem::path file = to_path(path);
  return without_gil([&] { return Session(file, options); });
}

Session open_bytes(const nb::bytes& model, const SessionOptions& options) {
  const std::span bytes(static_cast<const std::byte*>(model.data()), model.size());
  return without_gil([&] { return Session(bytes, options); });
}

nb::object describe(const DeclaredDim& dim) {
  if (const auto* size = std::get_if<std::int64_t>(&dim)) return nb::int_(*size);
  if (const auto* name = std::get_if<std::string>(&dim)) return to_str(*name);
  return nb::none();
}

nb::list describe(const std::vector<ValueInfo>& values) {
  nb::list descriptions;
  for (const ValueInfo& value : values) {
    nb::object shape = nb::none();
    if (value.shape) {
      nb::list dims;
      for (const DeclaredDim& dim : *value.shape) dims.append(describe(dim));
      shape = nb::tuple(dims);
    }
    const nb::handle keys = value.key_dtype ? to_numpy_dtype(*value.key_dtype) : nb::none();
    descriptions.append(nb::make_tuple(to_str(value.name), to_numpy_dtype(value.dtype), shape,
                                       value.sequence, value.optional, keys));
  }
  return descriptions;
}

nb::list overridable_inputs(const Session& self) {
  return describe(dropin::overridable_inputs(self));
}

nb::list unread_inputs(const Session& self) {
  const onnx::GraphDef& graph = self.state().model().graph();
  std::unordered_set<std::string_view> read;
  for (const onnx::PortDef& output : graph.outputs) read.insert(output.name);
  for (const onnx::NodeDef& node : graph.nodes) {
    read.insert(node.inputs.begin(), node.inputs.end());
    read.insert(node.captures.begin(), node.captures.end());
  }
  nb::list names;
  for (const ValueInfo& input : self.inputs()) {
    if (!read.contains(input.name)) names.append(to_str(input.name));
  }
  return names;
}

nb::dict metadata(const Session& self) {
  const dropin::Metadata metadata = dropin::metadata(self);
  const nb::dict properties;
  for (const auto& [key, value] : metadata.properties) properties[to_str(key)] = to_str(value);
  nb::dict fields;
  fields["producer_name"] = to_str(metadata.producer_name);
  fields["domain"] = to_str(metadata.domain);
  fields["description"] = to_str(metadata.description);
  fields["graph_name"] = to_str(metadata.graph_name);
  fields["graph_description"] = to_str(metadata.graph_description);
  if (metadata.version) fields["version"] = *metadata.version;
  fields["custom_metadata_map"] = properties;
  return fields;
}

// `convert` takes an input's name and what is given for it. What `feed` holds is overwritten.
template <class Result, class Convert>
Result converted_feed(const nb::dict& given, const Convert& convert, Result feed = {}) {
  std::size_t count = 0;
  for (const auto& [key, value] : given) {
    std::string_view name;
    if (!nb::try_cast(key, name)) fail("input names are strings, not {}", nb::repr(key).c_str());
    try {
      auto converted = convert(name, value);
      if (count == feed.size()) {
        feed.emplace_back(name, std::move(converted));
      } else {
        feed[count].first = name;
        feed[count].second = std::move(converted);
      }
      ++count;
    } catch (const Error& error) {
      fail("input \"{}\": {}", name, error.what());
    }
  }
  feed.erase(feed.begin() + static_cast<std::ptrdiff_t>(count), feed.end());
  return feed;
}

Feed to_feed(const nb::dict& given, Feed spare = {}) {
  const auto convert = [](std::string_view /*name*/, nb::handle value) {
    return view_tensor(value);
  };
  return converted_feed(given, convert, std::move(spare));
}

// A list is a sequence only where the model takes one. Elsewhere it is an array's elements.
AnyFeed to_any_feed(const Session& session, const nb::dict& given) {
  const std::vector<ValueInfo>& inputs = session.inputs();
  return converted_feed<AnyFeed>(given, [&](std::string_view name, nb::handle value) -> AnyValue {
    const auto declared = std::find_if(inputs.begin(), inputs.end(),
                                       [&](const ValueInfo& input) { return input.name == name; });
    if (declared == inputs.end()) return view_tensor(value);
    if (declared->optional && value.is_none()) return {};
    if (declared->key_dtype) return to_maps(value, *declared);
    if (!declared->sequence) return view_tensor(value);
    if (!nb::isinstance<nb::list>(value) && !nb::isinstance<nb::tuple>(value)) {
      fail("a sequence is a list of arrays, not a {}", nb::inst_name(value).c_str());
    }
    std::vector<Tensor> sequence;
    for (const nb::handle element : value) sequence.push_back(view_tensor(element));
    return sequence;
  });
}

nb::list run(const Session& self, const nb::dict& given, const std::vector<std::string>& outputs,
             nb::handle is_cancelled) {
  // A decoder has scores of long names, whose strings are kept from call to call.
  thread_local Feed spare;
  Feed feed = to_feed(given, std::move(spare));
  std::vector<Tensor> results =
      interruptibly(is_cancelled, [&] { return self.run(feed, outputs); });
  for (auto& entry : feed) entry.second = Tensor(nullptr);
  spare = std::move(feed);
  return to_list(std::move(results));
}

nb::list run_any(const Session& self, const nb::dict& given,
                 const std::vector<std::string>& outputs, nb::handle is_cancelled) {
  const AnyFeed feed = to_any_feed(self, given);
  nb::list results;
  for (AnyValue& value : interruptibly(is_cancelled, [&] { return self.run_any(feed, outputs); })) {
    const auto* maps = std::get_if<Maps>(&value);
    results.append(maps != nullptr ? to_dicts(*maps) : nb::cast(std::move(value)));
  }
  return results;
}

void warmup(const Session& self, const nb::dict& given) {
  const AnyFeed feed = to_any_feed(self, given);
  interruptibly(nb::none(), [&] { self.warmup_any(feed); });
}

nb::str explain(const Session& self, const std::optional<nb::dict>& given) {
  if (!given) return to_str(interruptibly(nb::none(), [&] { return self.explain(); }));
  const AnyFeed feed = to_any_feed(self, *given);
  return to_str(interruptibly(nb::none(), [&] { return self.explain_any(feed); }));
}

nb::object profile(const Session& self, const nb::dict& given, bool timed) {
  const AnyFeed feed = to_any_feed(self, given);
  return to_python(interruptibly(nb::none(), [&] { return self.profile_any(feed, {timed}); }));
}

nb::dict assumed_feed(const Session& self) {
  nb::dict feed;
  for (const auto& [name, tensor] : self.state().feeds().assumed_feed()) {
    feed[to_str(name)] = tensor;
  }
  return feed;
}

Session with_diagnostics(const Session& self, bool optimize, std::optional<int> kernel_choice,
                         int other_runs) {
  return testing::with_diagnostics(
      self, {.optimize = optimize, .kernel_choice = kernel_choice, .other_runs = other_runs});
}

std::vector<std::string> compile_for_cuda(const Session& self, const nb::dict& given,
                                          const std::string& architecture) {
  const Feed feed = to_feed(given);
  return without_gil([&] { return testing::compile_for_cuda(self, feed, architecture); });
}

}  // namespace

void bind_session(nb::module_& module) {
  module.def("take_arrays", &take_arrays);
  module.def("operator_tables", &onnx::operator_tables);

  nb::class_<SessionOptions>(module, "SessionOptions")
      .def(nb::new_(&to_options), "device"_a.none(), "precision"_a, "threads"_a, "deterministic"_a,
           "external_data_folder"_a);

  nb::class_<Session>(module, "Session")
      .def_static("from_file", &open_file)
      .def_static("from_bytes", &open_bytes)
      .def_prop_ro("inputs", [](const Session& self) { return describe(self.inputs()); })
      .def_prop_ro("outputs", [](const Session& self) { return describe(self.outputs()); })
      .def_prop_ro("overridable_inputs", &overridable_inputs)
      .def_prop_ro("device", &Session::device)
      .def("metadata", &metadata)
      .def("unread_inputs", &unread_inputs)
      .def("run", &run, "feed"_a, "outputs"_a, "is_cancelled"_a = nb::none())
      .def("run_any", &run_any, "feed"_a, "outputs"_a, "is_cancelled"_a = nb::none())
      .def("warmup", &warmup)
      .def("explain", &explain, "feed"_a.none())
      .def("profile", &profile)
      .def("assumed_feed", &assumed_feed)
      .def("with_diagnostics", &with_diagnostics, "optimize"_a, "kernel_choice"_a.none(),
           "other_runs"_a, ReleaseGil())
      .def("compile_for_cuda", &compile_for_cuda);
}

}  // namespace roost::python
