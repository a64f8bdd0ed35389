#include "backends/cpu/kernel_cache.h"

#include <algorithm>

namespace roost::cpu {
namespace {

void collect_symbols(const Dims& dims, std::vector<int>& symbols) {
  for (const Dim& dim : dims) dim.collect_symbols(symbols);
}

void collect_symbols(const Layout& layout, std::vector<int>& symbols) {
  collect_symbols(layout.shape, symbols);
  collect_symbols(layout.strides, symbols);
  layout.offset.collect_symbols(symbols);
}

void collect_symbols(const Expression& expression, std::vector<int>& symbols) {
  collect_symbols(expression.shape, symbols);
  for (const Instruction& instruction : expression.code) {
    collect_symbols(instruction.access.layout, symbols);
    instruction.dim.collect_symbols(symbols);
  }
}

}  // namespace

KernelCache::KernelCache(const Step& step) {
  collect_symbols(step.shape, symbols_);
  collect_symbols(step.result, symbols_);
  if (step.placement) collect_symbols(*step.placement, symbols_);
  for (const Expression& input : step.inputs) collect_symbols(input, symbols_);
  if (const Window* window = window_of(step.op)) {
    for (const WindowAxis& axis : *window) collect_symbols(Dims{axis.pad, axis.output}, symbols_);
  }
  if (const auto* append = std::get_if<Append>(&step.op))
    append->position.collect_symbols(symbols_);
  std::sort(symbols_.begin(), symbols_.end());
  symbols_.erase(std::unique(symbols_.begin(), symbols_.end()), symbols_.end());
}

std::shared_ptr<const Kernel> KernelCache::get(const StepBinding& binding) {
  std::vector<std::int64_t> values;
  values.reserve(symbols_.size());
  for (const int symbol : symbols_) values.push_back(binding.symbols[symbol]);
  const std::lock_guard lock(mutex_);
  if (kernel_ == nullptr || values != values_) {
    kernel_ = bind_kernel(binding);
    values_ = std::move(values);
  }
  return kernel_;
}

}  // namespace roost::cpu
