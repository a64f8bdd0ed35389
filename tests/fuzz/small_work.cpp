// A valid model of a few bytes may ask for years of work in little memory, which would look like
// a hang. So the fuzzer's definition of cpu::make_backend takes the place of the library's, and
// wraps it: everything is compiled and bound, but only small work is launched.
#include <dlfcn.h>

#include "backends/cpu/backend.h"
#include "roost/error.h"
#include "runtime/profile/step_cost.h"

namespace roost::cpu {
namespace {

constexpr double kMostOperations = 1e6;

class Declined final : public Instance {
 public:
  void launch(const Launch& /*launch*/) override { throw Error("too much work for the fuzzer"); }
};

class SmallExecutable final : public Executable {
 public:
  SmallExecutable(std::unique_ptr<Executable> real, Schedule schedule)
      : real_(std::move(real)), schedule_(std::move(schedule)) {}

  std::unique_ptr<Instance> bind(std::span<const std::int64_t> symbols) override {
    std::unique_ptr<Instance> instance = real_->bind(symbols);
    double work = 0;
    for (int step = 0; step < std::ssize(schedule_.steps); ++step) {
      const StepCost cost = cost_of(step, schedule_, symbols);
      work += static_cast<double>(cost.operations) + static_cast<double>(cost.bytes);
    }
    return work <= kMostOperations ? std::move(instance) : std::make_unique<Declined>();
  }
  std::string describe(int step, std::span<const std::int64_t> symbols) override {
    return real_->describe(step, symbols);
  }

 private:
  std::unique_ptr<Executable> real_;
  Schedule schedule_;
};

class SmallBackend final : public Backend {
 public:
  explicit SmallBackend(std::shared_ptr<Backend> real) : real_(std::move(real)) {}

  std::optional<Match> select(Value node) const override { return real_->select(node); }
  Value prepare(Value node) const override { return real_->prepare(node); }
  std::unique_ptr<Executable> compile(const Schedule& schedule, Guards& guards) const override {
    return std::make_unique<SmallExecutable>(real_->compile(schedule, guards), schedule);
  }

 private:
  std::shared_ptr<Backend> real_;
};

}  // namespace

std::shared_ptr<Backend> make_backend(int /*threads*/, ConstantStorage storage) {
  static const auto real = [] {
    Dl_info self{};
    dladdr(reinterpret_cast<void*>(&make_backend), &self);
    return reinterpret_cast<decltype(&make_backend)>(dlsym(RTLD_NEXT, self.dli_sname));
  }();
  return std::make_shared<SmallBackend>(real(1, storage));
}

}  // namespace roost::cpu
