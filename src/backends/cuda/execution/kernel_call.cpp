#include "backends/cuda/execution/kernel_call.h"

#include <cstring>
#include <limits>
#include <utility>

#include "tensor/fail.h"

namespace roost::cuda {
namespace {

unsigned grid_size(const Kernel& kernel, std::span<const std::int64_t> symbols) {
  const std::int64_t blocks = kernel.blocks.evaluate(symbols);
  if (kernel.most_blocks > 0 && blocks > kernel.most_blocks) return kernel.most_blocks;
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    fail("{} would need {} blocks, which is more than a GPU can launch", kernel.description,
         blocks);
  }
  return blocks;
}

}  // namespace

KernelCall::KernelCall(const LoadedKernel& loaded, std::span<const std::int64_t> symbols,
                       const Weights& weights)
    : kernel_(&loaded.kernel),
      function_(static_cast<const Module&>(*loaded.binary).function()),
      blocks_(grid_size(loaded.kernel, symbols)),
      threads_(loaded.kernel.threads),
      shared_bytes_(loaded.kernel.shared_bytes),
      grid_changes_(table().changes(loaded.kernel.blocks)) {
  const Kernel& kernel = loaded.kernel;
  maps_.reserve(kernel.maps.size());
  moving_.reserve(kernel.pointers.size());
  for (const TensorMapSpec& spec : kernel.maps) {
    maps_.push_back({spec.pointer, {spec, symbols}});
    if (table().symbols.empty()) continue;
    for (const Dims& dims : {spec.layout.shape, spec.layout.strides, Dims{spec.layout.offset}}) {
      for (const Dim& dim : dims) maps_change_ = maps_change_ || table().changes(dim);
    }
    for (const WindowAxis& axis : spec.window)
      maps_change_ = maps_change_ || table().changes(axis.output);
  }
  const int pointers = static_cast<int>(kernel.pointers.size());
  const std::size_t words = pointers + kernel.dims.size();
  arguments_.resize(maps_.size() + words * sizeof(void*) / sizeof(CUtensorMap) + 1);
  const Shape dims = evaluate(kernel.dims, symbols);
  if (!dims.empty()) std::memcpy(&pointer(pointers), dims.data(), dims.size() * sizeof(dims[0]));
  for (int index = 0; index < pointers; ++index) {
    if (const std::optional<std::byte*> weight = weights.find(kernel.pointers[index])) {
      set_pointer(index, *weight);
    } else {
      moving_.push_back({index, kernel.pointers[index].slot});
    }
  }
}

std::byte*& KernelCall::pointer(int index) {
  return reinterpret_cast<std::byte**>(&arguments_[maps_.size()])[index];
}

bool KernelCall::set_pointer(int index, std::byte* address) {
  if (pointer(index) == address) return false;
  for (std::size_t i = 0; i < maps_.size(); ++i) {
    if (maps_[i].pointer == index) arguments_[i] = maps_[i].encoder.encode(address);
  }
  pointer(index) = address;
  return true;
}

std::vector<int> KernelCall::moving_slots() const {
  std::vector<int> slots;
  slots.reserve(moving_.size());
  for (const Moving& moving : moving_) slots.push_back(moving.slot);
  return slots;
}

bool KernelCall::advance(std::span<const std::int64_t> symbols) {
  if (grid_changes_) {
    const unsigned blocks = grid_size(*kernel_, symbols);
    changed_ |= std::exchange(blocks_, blocks) != blocks;
  }
  for (std::size_t i = 0; maps_change_ && i < maps_.size(); ++i) {
    maps_[i].encoder = {kernel_->maps[i], symbols};
    if (std::byte* base = pointer(maps_[i].pointer)) arguments_[i] = maps_[i].encoder.encode(base);
    changed_ = true;
  }
  return changed_;
}

bool KernelCall::update(const Launch& launch, const SideAddresses& side) {
  for (const auto& [index, slot] : moving_) {
    auto* const status = reinterpret_cast<std::byte*>(launch.status);
    changed_ |= set_pointer(index, slot >= 0                     ? launch.slots[slot]
                                   : slot == Pointer::kStatus    ? status
                                   : slot == Pointer::kWorkspace ? side.workspace
                                                                 : side.table);
  }
  return std::exchange(changed_, false);
}

void KernelCall::launch(CUstream stream, bool overlap) {
  CUlaunchAttribute attribute = {};
  attribute.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  attribute.value.programmaticStreamSerializationAllowed = 1;
  const CUlaunchConfig config = {.gridDimX = blocks_,
                                 .gridDimY = 1,
                                 .gridDimZ = 1,
                                 .blockDimX = threads_,
                                 .blockDimY = 1,
                                 .blockDimZ = 1,
                                 .sharedMemBytes = shared_bytes_,
                                 .hStream = stream,
                                 .attrs = &attribute,
                                 .numAttrs = overlap ? 1U : 0U};
  argument_list_ = arguments_.data();
  ROOST_CUDA(cuLaunchKernelEx, &config, function_, &argument_list_, nullptr);
}

CUDA_KERNEL_NODE_PARAMS KernelCall::node_parameters() {
  argument_list_ = arguments_.data();
  return {.func = function_,
          .gridDimX = blocks_,
          .gridDimY = 1,
          .gridDimZ = 1,
          .blockDimX = threads_,
          .blockDimY = 1,
          .blockDimZ = 1,
          .sharedMemBytes = shared_bytes_,
          .kernelParams = &argument_list_};
}

}  // namespace roost::cuda
