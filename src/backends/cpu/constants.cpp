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
Tensor resident(const Tensor& constant) {
  const std::span<const std::byte> bytes = constant.bytes();
  if (bytes.empty()) return constant;
  const auto copy = [&](std::byte* to) { std::memcpy(to, bytes.data(), bytes.size()); };
  return dense_tensor(
      host_device().state().weight(weight_key(bytes, "as it is"), bytes.size(), copy),
      constant.dtype(), constant.shape());
}

}  // namespace

Constants::Constants(const Schedule& schedule, int threads, ConstantStorage storage)
    : storage_(storage), addresses_(schedule.slots.size()) {
  for (const Step& step : schedule.steps) {
    packed_.push_back(pack_weight(schedule, step, threads));
    for (std::size_t input = 0; input < step.inputs.size(); ++input) {
      if (input != 1 || packed_.back() == nullptr) keep(schedule, step.inputs[input]);
    }
    keep(schedule, step.result);
  }
}

const std::byte* Constants::packed_weight(std::size_t step) const {
  return packed_[step] == nullptr ? nullptr : packed_[step]->data();
}

void Constants::keep(const Schedule& schedule, const Expression& expression) {
  for (const Instruction& instruction : expression.code) {
    const int slot = instruction.access.slot;
    if (slot < 0 || addresses_[slot] != nullptr) continue;
    if (const std::optional<Tensor>& constant = schedule.slots[slot].constant) {
      kept_.push_back(storage_ == ConstantStorage::resident ? resident(*constant) : *constant);
      // No step writes a constant's slot.
      addresses_[slot] = const_cast<std::byte*>(kept_.back().bytes().data());
    }
  }
}

}  // namespace roost::cpu
