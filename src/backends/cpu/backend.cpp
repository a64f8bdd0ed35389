#include "backends/cpu/backend.h"

#include <deque>
#include <vector>

#include "backends/cpu/constants.h"
#include "backends/cpu/integer_products.h"
#include "backends/cpu/kernel_cache.h"
#include "backends/cpu/kernels/quantized_matmul.h"
#include "backends/cpu/step_timer.h"
#include "backends/cpu/threads/cpu_count.h"
#include "tensor/device_state.h"

namespace roost::cpu {
namespace {

using SharedKernel = std::shared_ptr<const Kernel>;

class CpuInstance final : public Instance {
 public:
  CpuInstance(std::vector<SharedKernel> kernels, const Constants& constants, int threads)
      : kernels_(std::move(kernels)), slots_(constants.addresses()), threads_(threads) {}

  void launch(const Launch& launch) override {
    const Context context = context_for(launch);
    for (const SharedKernel& kernel : kernels_) kernel->run(context);
    host_device().state().counters().kernels_launched += std::ssize(kernels_);
  }

  std::vector<double> time_steps(const Launch& launch) override {
    return time_kernels(kernels_, context_for(launch));
  }

 private:
  Context context_for(const Launch& launch) {
    for (std::size_t slot = 0; slot < slots_.size(); ++slot) {
      if (launch.slots[slot] != nullptr) slots_[slot] = launch.slots[slot];
    }
    return {{slots_, launch.status}, launch.queue, threads_};
  }

  std::vector<SharedKernel> kernels_;
  std::vector<std::byte*> slots_;
  int threads_;
};

class CpuExecutable final : public Executable {
 public:
  CpuExecutable(const Schedule& schedule, int threads, ConstantStorage storage)
      : steps_(schedule.steps),
        constants_(steps_, schedule.slots, storage),
        caches_(steps_.begin(), steps_.end()),
        threads_(threads) {}

  std::unique_ptr<Instance> bind(Symbols symbols) override {
    constants_.prepare(threads_);
    std::vector<SharedKernel> kernels;
    kernels.reserve(steps_.size());
    for (std::size_t step = 0; step < steps_.size(); ++step) {
      kernels.push_back(kernel(step, symbols));
    }
    return std::make_unique<CpuInstance>(std::move(kernels), constants_, threads_);
  }

  std::string describe(int step, Symbols symbols) override {
    constants_.prepare(threads_);
    return kernel(step, symbols)->describe();
  }

 private:
  SharedKernel kernel(std::size_t step, Symbols symbols) {
    return caches_[step].get({steps_[step], symbols, threads_, constants_.packed_weight(step)});
  }

  std::vector<Step> steps_;
  Constants constants_;
  std::deque<KernelCache> caches_;
  int threads_;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(int threads, ConstantStorage storage)
      : threads_(threads > 0 ? threads : usable_cpu_count()), storage_(storage) {}

  bool supports(Value node) const override {
    if (node.as<QuantizedMatMul>() != nullptr) return suits_coded_dots(node);
    const bool is_composite = node.as<Softmax>() != nullptr || node.as<Norm>() != nullptr ||
                              node.as<Attention>() != nullptr;
    return !is_composite || node.dtype() != DType::float64;
  }

  std::optional<Value> adapt(Value node) const override { return narrow_integer_product(node); }

  // An input that a kernel reads many times is better computed once, by a step of its own.
  bool fuses_input(Value node, int input) const override {
    if (node.as<MatMul>() != nullptr) return input == 1;
    // A mask that its spans sum up is seldom evaluated.
    if (node.as<Attention>() != nullptr && input == 3) return node.node().inputs.size() > 4;
    if (node.as<Attention>() != nullptr || node.as<QuantizedMatMul>() != nullptr) return input == 0;
    return node.as<Conv>() == nullptr && node.as<Pool>() == nullptr;
  }

  bool fuses_result(Value node) const override {
    return node.as<Append>() == nullptr && node.as<Scatter>() == nullptr;
  }

  std::unique_ptr<Executable> compile(const Schedule& schedule, Guards& /*guards*/) const override {
    return std::make_unique<CpuExecutable>(schedule, threads_, storage_);
  }

 private:
  int threads_;
  ConstantStorage storage_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(int threads, ConstantStorage storage) {
  return std::make_shared<CpuBackend>(threads, storage);
}

}  // namespace roost::cpu
