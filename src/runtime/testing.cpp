#include "runtime/testing.h"

#include "backends/cuda/backend.h"
#include "runtime/plan.h"
#include "runtime/session_state.h"
#include "tensor/fail.h"

namespace roost::testing {
namespace {

// The largest GPU of each architecture.
cuda::Target target_named(const std::string& architecture) {
  if (architecture == "sm_75") return {75, 72, 64 * 1024};
  if (architecture == "sm_80") return {80, 108, 163 * 1024};
  if (architecture == "sm_89") return {89, 142, 99 * 1024};
  if (architecture == "sm_90a") return {90, 132, 227 * 1024};
  fail("unknown architecture \"{}\"", architecture);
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
  const OrderedFeed ordered = state.feeds().check(feed);
  const std::shared_ptr<Backend> backend = cuda::make_offline_backend(
      target_named(architecture), {.tf32 = options.precision != Precision::exact,
                                   .is_model = options.is_model,
                                   .kernel_choice = options.diagnostics.kernel_choice});
  const Plan plan({state.feeds().program_inputs(ordered.overrides),
                   state.tracer(ordered.overrides, state.output_positions({})),
                   {.optimize = options.diagnostics.optimize,
                    .narrow_to_float16 = options.precision == Precision::float16}},
                  *backend, ordered.tensors);
  std::vector<std::string> kernels;
  kernels.reserve(plan.schedule().steps.size());
  for (int step = 0; step < std::ssize(plan.schedule().steps); ++step) {
    kernels.push_back(plan.executable().describe(step, plan.guards().symbol_hints()));
  }
  return kernels;
}

}  // namespace roost::testing
