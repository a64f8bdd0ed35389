#include "backends/cpu/constants.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <optional>

#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/winograd.h"
#include "tensor/buffer.h"
#include "tensor/device_state.h"
#include "tensor/tensor_state.h"

namespace roost::cpu {
namespace {

constexpr std::int64_t kBytesPerThread = 2 << 20;

int threads_worth_waking(const Schedule& schedule, int most) {
  std::int64_t bytes = 0;
  for (const Slot& slot : schedule.slots) bytes += slot.constant ? slot.bytes().hint() : 0;
  return static_cast<int>(std::clamp<std::int64_t>(bytes / kBytesPerThread, 1, most));
}

bool all_constant(const Dims& dims) {
  return std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_constant(); });
}

/// The packed second input of a product, if it is the same for every feed.
BufferPtr pack_weight(const Schedule& schedule, Step step, int threads) {
  const bool is_matmul = std::holds_alternative<MatMul>(step.op);
  if (!is_matmul && !std::holds_alternative<Conv>(step.op)) return nullptr;
  Expression& weight = step.inputs[1];
  const Access* access = weight.as_load();
  if (access == nullptr) return nullptr;
  for (int axis = 0; is_matmul && axis + 2 < std::ssize(weight.shape); ++axis) {
    if (!varies_along(weight, axis)) weight.shape[axis] = 1;
  }
  const std::optional<Tensor>& constant = schedule.slots[access->slot].constant;
  const Layout& layout = access->layout;
  if (!constant || !all_constant(weight.shape) || !all_constant(layout.strides) ||
      !layout.offset.is_constant() || product(weight.shape) == 0) {
    return nullptr;
  }
  const Binding binding{.step = step};
  const Panels panels = is_matmul ? matmul_panels(binding) : conv_panels(binding);
  const WeightSource source{
      .constant = *constant,
      .slot = access->slot,
      .access =
          fmt::format("{} of {} {} by {} at {}", name_of(step.op), name_of(weight.dtype()),
                      to_string(weight.shape), to_string(layout.strides), to_string(layout.offset)),
      .threads = threads};
  return suits_winograd(step) ? pack_for_winograd(panels, source) : panels.pack(source);
}

/// The copy that all plans share.
Tensor resident(const Tensor& constant, int threads) {
  const std::span<const std::byte> bytes = constant.bytes();
  if (bytes.empty()) return constant;
  // Most of the time goes into the first touch of each page.
  const auto copy = [&](std::byte* to) {
    parallel_for(threads, divide_up(std::ssize(bytes), kBytesPerThread), [&](std::int64_t part) {
      const std::int64_t first = part * kBytesPerThread;
      std::memcpy(to + first, bytes.data() + first,
                  std::min(kBytesPerThread, std::ssize(bytes) - first));
    });
  };
  return dense_tensor(
      host_device().state().weight(weight_key(bytes, "as it is"), bytes.size(), copy),
      constant.dtype(), constant.shape());
}

}  // namespace

Constants::Constants(const Schedule& schedule, int threads, ConstantStorage storage)
    : packed_(schedule.steps.size()),
      kept_(schedule.slots.size()),
      addresses_(schedule.slots.size()) {
  threads = threads_worth_waking(schedule, threads);
  parallel_for(threads, std::ssize(packed_), [&](std::int64_t step) {
    packed_[step] = pack_weight(schedule, schedule.steps[step], threads);
  });
  for (std::size_t index = 0; index < packed_.size(); ++index) {
    const Step& step = schedule.steps[index];
    for (std::size_t input = 0; input < step.inputs.size(); ++input) {
      if (input != 1 || packed_[index] == nullptr) keep(schedule, step.inputs[input]);
    }
    keep(schedule, step.result);
  }
  parallel_for(threads, std::ssize(kept_), [&](std::int64_t slot) {
    std::optional<Tensor>& constant = kept_[slot];
    if (!constant) return;
    if (storage == ConstantStorage::resident) constant = resident(*constant, threads);
    // No step writes a constant's slot.
    addresses_[slot] = const_cast<std::byte*>(constant->bytes().data());
  });
}

const std::byte* Constants::packed_weight(std::size_t step) const {
  return packed_[step] == nullptr ? nullptr : packed_[step]->data();
}

void Constants::keep(const Schedule& schedule, const Expression& expression) {
  for (const Instruction& instruction : expression.code) {
    const int slot = instruction.access.slot;
    if (slot >= 0) kept_[slot] = schedule.slots[slot].constant;
  }
}

}  // namespace roost::cpu
