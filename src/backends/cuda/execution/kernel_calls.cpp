#include "backends/cuda/execution/kernel_calls.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "tensor/fail.h"

namespace roost::cuda {
namespace {

constexpr std::size_t kWordsInUnit = sizeof(CUtensorMap) / sizeof(void*);

template <class T>
T& word_in(std::vector<CUtensorMap>& arguments, std::size_t word) {
  static_assert(sizeof(T) == sizeof(void*));
  return reinterpret_cast<T*>(arguments.data())[word];
}

Dims dims_of(const TensorMapSpec& spec) {
  Dims dims = spec.layout.shape;
  dims.insert(dims.end(), spec.layout.strides.begin(), spec.layout.strides.end());
  dims.push_back(spec.layout.offset);
  for (const WindowAxis& axis : spec.window) dims.insert(dims.end(), {axis.pad, axis.output});
  return dims;
}

}  // namespace

CallForms::CallForms(const ResidentPlan& plan, std::span<const LoadedKernel> kernels)
    : plan(plan), kernels(kernels) {
  for (const LoadedKernel& loaded : kernels) add(loaded);
  if (!kernels.empty() && !kernels.front().kernel.table->entries.empty()) {
    table = kernels.front().kernel.table.get();
  }
}

void CallForms::add(const LoadedKernel& loaded) {
  const Kernel& kernel = loaded.kernel;
  Call& call = calls.emplace_back(Call{
      .function = static_cast<const Module&>(*loaded.binary).function(),
      .blocks = dims.add(kernel.blocks),
      .most_blocks = kernel.most_blocks,
      .threads = static_cast<unsigned>(kernel.threads),
      .shared_bytes = static_cast<unsigned>(kernel.shared_bytes),
      .unit = arguments.size(),
      .moving = {moving.size()},
      .maps = {maps.size()},
  });
  const std::size_t first_pointer = (call.unit + kernel.maps.size()) * kWordsInUnit;
  arguments.resize((first_pointer + kernel.pointers.size() + kernel.dims.size()) / kWordsInUnit +
                   1);

  std::size_t word = first_pointer;
  for (const Pointer& pointer : kernel.pointers) {
    if (const std::optional<std::byte*> weight = plan.weights.find(pointer)) {
      word_in<std::byte*>(arguments, word) = *weight;
    } else {
      moving.push_back({word, pointer.slot});
    }
    needs_workspace |= pointer.slot == Pointer::kWorkspace;
    ++word;
  }
  for (const Dim& dim : kernel.dims) {
    if (!dim.is_constant()) sizes.push_back({word, dims.add(dim)});
    word_in<std::int64_t>(arguments, word++) = dim.hint();
  }

  const auto changes = [&](const Dim& dim) { return kernel.table->changes(dim); };
  bool maps_change = false;
  std::size_t unit = call.unit;
  for (const TensorMapSpec& spec : kernel.maps) {
    const Dims own = dims_of(spec);
    const std::size_t base = first_pointer + spec.pointer;
    std::byte* const weight = word_in<std::byte*>(arguments, base);
    if (weight != nullptr && std::ranges::all_of(own, &Dim::is_constant)) {
      DimTable constants;
      const TensorMapEncoder encoder(spec, constants);
      arguments[unit] = encoder.encode(weight, constants.evaluate({}));
    } else {
      maps.push_back({unit, base, {spec, dims}});
    }
    maps_change = maps_change || std::ranges::any_of(own, changes);
    ++unit;
  }
  call.moving.end = moving.size();
  call.maps.end = maps.size();
  if (maps_change || changes(kernel.blocks)) changing.push_back({calls.size() - 1, maps_change});
}

KernelCalls::KernelCalls(std::shared_ptr<const CallForms> forms,
                         std::span<const std::int64_t> symbols)
    : forms_(std::move(forms)),
      values_(forms_->dims.evaluate(symbols)),
      arguments_(forms_->arguments) {
  for (const auto& [word, position] : forms_->sizes) {
    word_in<std::int64_t>(arguments_, word) = values_[position];
  }
  states_.reserve(forms_->calls.size());
  for (std::size_t call = 0; call < forms_->calls.size(); ++call) {
    states_.push_back({grid_size(call)});
  }
}

unsigned KernelCalls::grid_size(std::size_t call) const {
  const CallForms::Call& form = forms_->calls[call];
  const std::int64_t blocks = values_[form.blocks];
  if (form.most_blocks > 0 && blocks > form.most_blocks) return form.most_blocks;
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    fail("{} would need {} blocks, which is more than a GPU can launch",
         forms_->kernels[call].kernel.description, blocks);
  }
  return blocks;
}

bool KernelCalls::advance(std::span<const std::int64_t> symbols) {
  if (forms_->changing.empty()) return false;
  values_ = forms_->dims.evaluate(symbols);
  bool changed = false;
  for (const auto& [call, maps_change] : forms_->changing) {
    State& state = states_[call];
    const unsigned blocks = grid_size(call);
    state.changed |= std::exchange(state.blocks, blocks) != blocks || maps_change;
    changed |= state.changed;
  }
  return changed;
}

bool KernelCalls::update(std::size_t call, const Launch& launch, const SideAddresses& side) {
  const CallForms::Call& form = forms_->calls[call];
  bool& changed = states_[call].changed;
  for (const auto& [word, slot] : form.moving.of(forms_->moving)) {
    auto* const status = reinterpret_cast<std::byte*>(launch.status);
    std::byte* const address = slot >= 0                     ? launch.slots[slot]
                               : slot == Pointer::kStatus    ? status
                               : slot == Pointer::kWorkspace ? side.workspace
                                                             : side.table;
    changed |= std::exchange(word_in<std::byte*>(arguments_, word), address) != address;
  }
  if (!changed) return false;
  for (const CallForms::Map& map : form.maps.of(forms_->maps)) {
    // An empty tensor may lie nowhere.
    if (std::byte* const base = word_in<std::byte*>(arguments_, map.base)) {
      arguments_[map.unit] = map.encoder.encode(base, values_);
    }
  }
  changed = false;
  return true;
}

void KernelCalls::launch(std::size_t call, CUstream stream, bool overlap) {
  const CUDA_KERNEL_NODE_PARAMS node = node_parameters(call);
  CUlaunchAttribute attribute = {};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attribute.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config = {.gridDimX = node.gridDimX,
                                 .gridDimY = 1,
                                 .gridDimZ = 1,
                                 .blockDimX = node.blockDimX,
                                 .blockDimY = 1,
                                 .blockDimZ = 1,
                                 .sharedMemBytes = node.sharedMemBytes,
                                 .hStream = stream,
                                 .attrs = &attribute,
                                 .numAttrs = overlap ? 1U : 0U};
  ROOST_CUDA(cuLaunchKernelEx, &config, node.func, node.kernelParams, nullptr);
}

CUDA_KERNEL_NODE_PARAMS KernelCalls::node_parameters(std::size_t call) {
  const CallForms::Call& form = forms_->calls[call];
  argument_list_ = &arguments_[form.unit];
  return {.func = form.function,
          .gridDimX = states_[call].blocks,
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = form.threads,
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = form.shared_bytes,
          .kernelParams = &argument_list_};
}

}  // namespace roost::cuda
