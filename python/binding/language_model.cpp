#include "roost/language_model.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arguments.h"
#include "interruptibly.h"
#include "paths.h"
#include "runtime/testing.h"

namespace roost::python {
namespace {

using namespace std::chrono_literals;

std::optional<double> to_optional_number(nb::handle value, std::string_view name) {
  if (value.is_none()) return std::nullopt;
  double number = 0;
  if (!nb::try_cast(value, number)) refuse(name, "a number", value);
  return number;
}

std::vector<Token> to_tokens(nb::handle ids, std::string_view name) {
  if (!nb::isinstance<nb::iterable>(ids) || nb::isinstance<nb::str>(ids)) {
    refuse(name, "a sequence of integers", ids);
  }
  std::vector<Token> tokens;
  for (const nb::handle id : ids) tokens.push_back(to_integer<Token>(id, "a token"));
  return tokens;
}

LanguageModel open(const nb::bytes& path, nb::handle device, const nb::kwargs& given) {
  const LanguageModelOptions options{
      .device = to_device(device).name(),
      .threads = to_optional_integer<int>(given["threads"], "threads").value_or(0),
      .max_streams = to_integer<int>(given["max_streams"], "max_streams"),
      .cache_bytes = to_optional_integer<std::size_t>(given["cache_bytes"], "cache_bytes"),
      .chunk_tokens = to_optional_integer<int>(given["chunk_tokens"], "chunk_tokens")};
  const std::filesystem::path file = to_path(path);
  return interruptibly(nb::none(), [&] { return LanguageModel(file, options); });
}

Generation generate(const LanguageModel& self, nb::handle ids, const nb::dict& given) {
  GenerationOptions options;
  for (const auto& [key, value] : given) {
    const auto name = nb::cast<std::string>(key);
    if (name == "max_tokens") {
      options.max_tokens = to_optional_integer<std::int64_t>(value, name);
    } else if (name == "temperature") {
      options.temperature = to_optional_number(value, name);
    } else if (name == "top_k") {
      options.top_k = to_optional_integer<std::int64_t>(value, name);
    } else if (name == "top_p") {
      options.top_p = to_optional_number(value, name);
    } else if (name == "repetition_penalty") {
      options.repetition_penalty = to_optional_number(value, name);
    } else if (name == "seed") {
      options.seed = to_optional_integer<std::uint64_t>(value, name);
    } else if (name != "stop_tokens") {
      raise_error("UnsupportedError", "there is no option \"" + name + "\"");
    } else if (!value.is_none()) {
      options.stop_tokens = to_tokens(value, name);
    }
  }
  const std::vector<Token> prompt = to_tokens(ids, "the prompt");
  return without_gil([&] { return self.generate(prompt, options); });
}

Token next(Generation& self) {
  if (!self.ready()) {
    interruptibly(nb::none(), [&] {
      while (!self.ready(50ms)) CancelScope::check();
    });
  }
  const std::optional<Token> token = self.next();
  if (!token) throw nb::stop_iteration();
  return *token;
}

std::optional<std::string> finish_reason(const Generation& self) {
  const std::optional<FinishReason> reason = self.finish_reason();
  if (!reason) return std::nullopt;
  if (reason == FinishReason::cancelled) return "cancelled";
  return reason == FinishReason::stop ? "stop" : "length";
}

}  // namespace

void bind_language_model(nb::module_& module) {
  nb::class_<Generation>(module, "Generation",
                         "An iterator over one stream's tokens. Dropping it ends the stream.")
      .def("__iter__", [](nb::object self) { return self; })
      .def("__next__", &next)
      .def_prop_ro(
          "ready", [](const Generation& self) { return self.ready(); },
          "Whether the next token, or the end, is there already.")
      .def("cancel", &Generation::cancel, "Ends the stream. Any thread may call it.")
      .def_prop_ro("finish_reason", &finish_reason,
                   R"("stop", "length" or "cancelled"; None until the last token is read.)")
      .def_prop_ro("cached_tokens", &Generation::cached_tokens,
                   "How many tokens of the prompt were found in the cache.");

  nb::class_<LanguageModel>(module, "LanguageModel")
      .def_static("open", &open)
      .def("generate", &generate, "ids"_a.none(), "options"_a)
      .def_prop_ro("device", &LanguageModel::device)
      .def_prop_ro("folder",
                   [](const LanguageModel& self) { return nb::bytes(self.folder().c_str()); })
      .def_prop_ro("context_length", &LanguageModel::context_length)
      .def_prop_ro("vocabulary_size", &LanguageModel::vocabulary_size)
      .def_prop_ro("stop_tokens", &LanguageModel::stop_tokens)
      .def("stats", &LanguageModel::stats)
      .def("explain",
           [](const LanguageModel& self) {
             return to_str(without_gil([&] { return self.explain(); }));
           })
      .def("compile_for_cuda",
           nb::overload_cast<const LanguageModel&, const std::string&>(&testing::compile_for_cuda),
           ReleaseGil())
      .def(
          "wait_for_progress",
          [](const LanguageModel& self, std::uint64_t seen) {
            return self.wait_for_progress(seen, 100ms);
          },
          ReleaseGil());
}

}  // namespace roost::python
