#include "capi/session.h"

#include <filesystem>

#include "capi/arguments.h"

namespace roost::capi {
namespace {

template <class Model>
std::unique_ptr<Session> open(const Env& env, const Model& model, const SessionOptions* given) {
  SessionOptions options = given != nullptr ? *given : SessionOptions();
  options.options.shared_threads = env.shared_threads();
  const dropin::Setup setup = dropin::set_up(options.options);
  const roost::Session session = setup.open(model, options.initializers.supplies());
  setup.save_model(model, session);

  const Logger logger = options.logger_in(env);
  // Many programs hide warnings, and a model that is not where they asked must not go unnoticed.
  const Severity severity =
      setup.placement.passed_over.empty() ? Severity::warning : Severity::error;
  for (const std::string& warning : setup.warnings) logger.log(severity, warning);
  logger.log(Severity::info,
             fmt::format("Roost runs the model on {}, with precision {}", setup.session.device,
                         dropin::precision_name(setup.session.precision)));
  return std::make_unique<Session>(session, setup.placement.stream.value_or(Stream()),
                                   std::move(options.axis_sizes));
}

std::vector<Input> inputs_from(const char* const* names, const Value* const* values,
                               std::size_t count) {
  pointers(names, count, "input names");
  pointers(values, count, "inputs");
  std::vector<Input> inputs(count);
  for (std::size_t i = 0; i < count; ++i) inputs[i] = {names[i], values[i]};
  return inputs;
}

Call call_for(const char* const* output_names, std::span<Value*> outputs) {
  Call call = {.output_names = strings(output_names, outputs.size(), "output names")};
  call.targets.reserve(outputs.size());
  for (Value* output : outputs) {
    call.targets.push_back(
        {output != nullptr && output->is_tensor() ? &output->tensor() : nullptr});
  }
  return call;
}

void run_into(const Runner& runner, Call& call, Value** outputs) {
  for (std::unique_ptr<Value>& created : runner.run(call)) {
    Value*& output = *outputs++;
    if (output == nullptr) {
      output = created.release();
    } else if (created != nullptr) {
      *output = std::move(*created);
    }
  }
}

}  // namespace

Session::Session(const roost::Session& session, Stream stream, AxisSizes axis_sizes)
    : runner_(session, stream), axis_sizes_(std::move(axis_sizes)) {}

std::unique_ptr<Session> Session::from_file(const Env& env, std::string_view path,
                                            const SessionOptions* options) {
  const std::filesystem::path file = path;
  if (std::error_code error; !std::filesystem::exists(file, error) && !error) {
    refuse(ErrorCode::no_such_file, "cannot load \"{}\": there is no such file", path);
  }
  return open(env, file, options);
}

std::unique_ptr<Session> Session::from_bytes(const Env& env, const std::byte* model,
                                             std::size_t size, const SessionOptions* options) {
  return open(env, array(model, size, "model's bytes"), options);
}

std::unique_ptr<Metadata> Session::metadata() const {
  return std::make_unique<Metadata>(dropin::metadata(runner_.session()));
}

void Session::run(const RunOptions* options, const char* const* input_names,
                  const Value* const* inputs, std::size_t input_count,
                  const char* const* output_names, std::size_t output_count,
                  Value** outputs) const {
  Call call = call_for(output_names, array(outputs, output_count, "outputs"));
  call.options = options;
  call.inputs = inputs_from(input_names, inputs, input_count);
  run_into(runner_, call, outputs);
}

void Session::run_async(const RunOptions* options, const char* const* input_names,
                        const Value* const* inputs, std::size_t input_count,
                        const char* const* output_names, std::size_t output_count, Value** outputs,
                        RunCallback callback, void* user) {
  if (callback == nullptr) refuse_argument("the callback is a null pointer");
  KeptInputs feed;
  for (const Input& input : inputs_from(input_names, inputs, input_count)) {
    if (!feed.emplace(input.name, *input.value).second) {
      refuse_argument("input \"{}\" is given twice", input.name);
    }
  }

  background_.submit([runner = runner_, feed = std::move(feed),
                      options = options != nullptr ? *options : RunOptions(),
                      call = call_for(output_names, array(outputs, output_count, "outputs")),
                      outputs, callback, user]() mutable {
    Status* status = nullptr;
    try {
      call.options = &options;
      call.inputs = inputs_of(feed);
      run_into(runner, call, outputs);
    } catch (...) {
      status = current_status("RunAsync");
    }
    // Once it is called back, the program may destroy the allocators of its inputs.
    feed.clear();
    callback(user, outputs, status == nullptr ? call.targets.size() : 0, status);
  });
}

const std::vector<ValueInfo>& Session::declared(Ports ports) const {
  const roost::Session& session = runner_.session();
  if (ports == Ports::initializers) return dropin::overridable_inputs(session);
  return ports == Ports::inputs ? session.inputs() : session.outputs();
}

const ValueInfo& Session::declared(Ports ports, std::size_t index) const {
  constexpr const char* kPlurals[] = {"inputs", "outputs", "initializers"};
  check_index(index, declared(ports).size(), kPlurals[static_cast<int>(ports)]);
  return declared(ports)[index];
}

void Session::list_places(const std::vector<ValueInfo>& values, const MemoryInfo** places,
                          std::size_t count) const {
  if (count != values.size()) refuse_argument("there are {}, not {}", values.size(), count);
  const MemoryInfo device = MemoryInfo::of(runner_.session().device());
  auto place = array(places, count, "places").begin();
  for (const ValueInfo& value : values) {
    const bool is_on_host = value.dtype == DType::string || value.key_dtype;
    *place++ = Allocator::of(is_on_host ? MemoryInfo() : device)->memory_info();
  }
}

}  // namespace roost::capi
