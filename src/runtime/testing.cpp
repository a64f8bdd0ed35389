#include "runtime/testing.h"

#include "backends/cuda/backend.h"
#include "onnx/cut.h"
#include "runtime/generation/engine.h"
#include "runtime/plan.h"
#include "runtime/session_state.h"
#include "tensor/fail.h"

namespace roost::testing {
namespace {

void describe_kernels(const Plan& plan, std::vector<std::string>& kernels) {
  for (int step = 0; step < std::ssize(plan.schedule().steps); ++step) {
    kernels.push_back(plan.executable().describe(step, plan.guards().symbol_hints()));
  }
}

}  // namespace

Session with_diagnostics(const Session& session, const Diagnostics& diagnostics) {
  const Session::State& state = session.state();
  ProgramOptions options = state.options();
  options.diagnostics = diagnostics;
  return Session(std::make_shared<Session::State>(state.model(), state.device(), options));
}

std::vector<std::string> compile_for_cuda(const Session& session, const Feed& feed,
                                          const std::string& architecture) {
  const Session::State& state = session.state();
  const ProgramOptions& options = state.options();
  const Ordered<Tensor> ordered = state.feeds().check(feed);
  const std::shared_ptr<Backend> backend = cuda::make_offline_backend(
      cuda::model_named(architecture), {.tf32 = options.precision != Precision::exact,
                                        .is_model = options.is_model,
                                        .kernel_choice = options.diagnostics.kernel_choice});
  std::vector<std::string> kernels;
  const auto compile = [&](const std::vector<ProgramInput>& inputs, const Tracer& tracer,
                           std::span<const Tensor> tensors) {
    const Plan plan({inputs,
                     tracer,
                     {.optimize = options.diagnostics.optimize,
                      .narrow_to_float16 = options.precision == Precision::float16}},
                    *backend, tensors);
    describe_kernels(plan, kernels);
  };
  const std::vector<int> inputs = state.feeds().positions(ordered.overrides);
  const std::vector<int> outputs = state.output_positions({});
  try {
    compile(state.feeds().program_inputs(ordered.overrides),
            model_tracer(state.model(), inputs, outputs), ordered.values);
  } catch (const onnx::Cut&) {
    // Segments also run, on the Session's device, since what comes next depends on their results.
    const auto prepare = [&](Program& segment, std::span<const Tensor> tensors) {
      compile(segment.inputs(), segment.tracer(), tensors);
    };
    segments::SegmentedModel(state.model(), state.device(), options, inputs, outputs)
        .run(std::vector<AnyValue>(ordered.values.begin(), ordered.values.end()), {prepare});
  }
  return kernels;
}

std::vector<std::string> compile_for_cuda(const LanguageModel& model,
                                          const std::string& architecture) {
  const std::shared_ptr<Backend> backend =
      cuda::make_offline_backend(cuda::model_named(architecture), {.is_model = true});
  std::vector<std::string> kernels;
  model.engine().decoder().visit_steps(
      [&](std::string_view /*title*/, Program& step, const std::vector<Tensor>& feed) {
        describe_kernels(Plan({step.inputs(), step.tracer(), {}}, *backend, feed), kernels);
      });
  return kernels;
}

}  // namespace roost::testing
