#include "backends/cuda/execution/crowding.h"

namespace roost::cuda {

std::shared_ptr<const KernelSet> crowded_set(const KernelSet& alone, std::span<const Step> steps,
                                             const Dims& sizes, const Context& context,
                                             const CompileJob& job) {
  std::vector<std::size_t> positions;
  std::vector<Kernel> kernels;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const Kernel& tuned = alone[i].kernel;
    std::optional<Kernel> kernel = crowded_kernel(steps[i].substitute(sizes), context, tuned);
    // Weights are held once, so it must want the same packing.
    if (!kernel || kernel->pointers != tuned.pointers) continue;
    positions.push_back(i);
    kernels.push_back(std::move(*kernel));
  }
  if (kernels.empty()) return nullptr;
  KernelSet loaded = load_set(std::move(kernels), job);
  KernelSet all = alone;
  for (std::size_t i = 0; i < positions.size(); ++i) all[positions[i]] = std::move(loaded[i]);
  return std::make_shared<const KernelSet>(std::move(all));
}

}  // namespace roost::cuda
