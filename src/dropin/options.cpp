#include "dropin/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <cerrno>
#include <fstream>

#include "dropin/errors.h"
#include "onnx/definitions.h"
#include "runtime/session_state.h"

namespace roost::dropin {
namespace {

constexpr std::string_view kDataFolder = "session.model_external_initializers_file_folder_path";
constexpr std::string_view kGpuOnly = "session.disable_cpu_ep_fallback";

void check_saved(const std::filesystem::path& file, const std::error_code& error) {
  if (error) refuse(ErrorCode::fail, "cannot write \"{}\": {}", file.string(), error.message());
}

void check_holds_no_data(const std::filesystem::path& file, const Session& session) {
  for (const std::filesystem::path& data : session.state().model().data_files()) {
    if (std::error_code missing; std::filesystem::equivalent(data, file, missing)) {
      refuse(ErrorCode::fail,
             "the optimized model \"{}\" would overwrite the model's external data, \"{}\": name "
             "another file",
             file.string(), data.string());
    }
  }
}

// onnxruntime runs these on the CPU, where `use_tf32` means nothing. A label must not depend on it.
bool has_classical_ops(const onnx::Model& model) {
  return std::ranges::any_of(model.graph().nodes,
                             [](const onnx::NodeDef& node) { return node.domain == "ai.onnx.ml"; });
}

Session as_in_onnxruntime(const Session& session) {
  const Session::State& state = session.state();
  ProgramOptions options = state.options();
  if (!overrides().precision && has_classical_ops(state.model())) {
    options.precision = Precision::exact;
  }
  return Session(std::make_shared<Session::State>(state.model(), state.device(), options,
                                                  ScalarInputs::any_shape));
}

std::vector<std::string> warnings_for(const Options& options, const Placement& placement) {
  std::vector<std::string> warnings;
  warnings.reserve(placement.passed_over.size());
  for (const std::string& reason : placement.passed_over) {
    warnings.push_back(
        fmt::format("{}. Roost runs the model on {}.", reason, placement.device.name()));
  }
  if (options.profiling) {
    warnings.emplace_back("Roost writes no profile here: use `roost bench --trace`");
  }
  if (!options.optimized_model.empty()) {
    warnings.push_back(fmt::format("Roost optimizes in memory: {} is the model as it was",
                                   options.optimized_model.string()));
  }
  return warnings;
}

}  // namespace

Setup set_up(const Options& options) {
  const Placement placement = place(options.providers);
  const bool fell_back = placement.provider.name == kCpu && !placement.passed_over.empty();
  if (fell_back && is_on(options.entries, kGpuOnly, false)) {
    refuse(ErrorCode::provider_failed, "{}", fmt::join(placement.passed_over, "; "));
  }
  const auto folder = options.entries.find(kDataFolder);
  const SessionOptions session = {
      .device = placement.device.name(),
      .precision = placement.precision,
      .threads = std::max(options.own_threads ? options.threads : options.shared_threads, 0),
      .deterministic = options.deterministic,
      .external_data_folder = folder == options.entries.end() ? "" : folder->second};
  return {session, placement, warnings_for(options, placement), options.optimized_model};
}

Session Setup::open(const std::filesystem::path& model, const onnx::Supplies& supplies) const {
  return as_in_onnxruntime(open_session(model, session, supplies));
}

Session Setup::open(std::span<const std::byte> model, const onnx::Supplies& supplies) const {
  return as_in_onnxruntime(open_session(model, session, supplies));
}

void Setup::save_model(const std::filesystem::path& model, const Session& opened) const {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path& file = optimized_model;
  if (file.empty() || fs::equivalent(model, file, error)) return;
  check_holds_no_data(file, opened);
  fs::copy_file(model, file, fs::copy_options::overwrite_existing, error);
  // The copy of a read-only model could not be replaced the next time.
  if (!error) fs::permissions(file, fs::perms::owner_write, fs::perm_options::add, error);
  check_saved(file, error);
}

void Setup::save_model(std::span<const std::byte> model, const Session& opened) const {
  if (optimized_model.empty()) return;
  check_holds_no_data(optimized_model, opened);
  std::ofstream file(optimized_model, std::ios::binary);
  file.write(reinterpret_cast<const char*>(model.data()), std::ssize(model));
  file.close();
  if (!file) check_saved(optimized_model, {errno, std::generic_category()});
}

}  // namespace roost::dropin
