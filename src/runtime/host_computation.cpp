#include "runtime/host_computation.h"

#include "backends/cpu/backend.h"
#include "passes/pipeline.h"
#include "tensor/device_state.h"

namespace roost {
namespace {

CompiledSchedule compile(const Values& values, Guards& guards, int threads) {
  const std::shared_ptr<Backend> backend =
      cpu::make_backend(threads, cpu::ConstantStorage::in_place);
  return {run_passes(values, *backend, {.fold_constants = false}), *backend, guards};
}

}  // namespace

HostComputation::HostComputation(const Values& values, Guards& guards, int threads)
    : compiled_(compile(values, guards, threads)) {}

std::vector<Tensor> HostComputation::run(std::span<const Tensor> feed, const Shape& symbols) const {
  DeviceState& host = host_device().state();
  BufferPtr arena;
  std::vector<Tensor> results =
      Binding(compiled_, symbols).run(feed, {host, host.queue(), arena}, Binding::Action::launch);
  for (const Tensor& result : results) result.bytes();
  return results;
}

}  // namespace roost
