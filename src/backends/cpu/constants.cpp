#include "backends/cpu/constants.h"

#include <fmt/core.h>

#include <algorithm>
#include <optional>

#include "backends/cpu/kernels/chosen_matrices.h"
#include "backends/cpu/kernels/panels.h"
#include "backends/cpu/kernels/quantized_matmul.h"
#include "backends/cpu/kernels/winograd.h"
#include "backends/cpu/threads/parallel_copy.h"
#include "tensor/buffer.h"
#include "tensor/device_state.h"
#include "tensor/tensor_state.h"

namespace roost::cpu {
namespace {

constexpr std::int64_t kBytesPerThread = 2 << 20;

bool all_constant(const Dims& dims) {
  return std::all_of(dims.begin(), dims.end(), [](const Dim& dim) { return dim.is_constant(); });
}

/// The step with the batch axes left out that its second input does not vary along.
Step with_distinct_weights(Step step) {
  Expression& weight = step.inputs[1];
  const bool is_matmul = std::holds_alternative<MatMul>(step.op);
  for (int axis = 0; is_matmul && axis + 2 < std::ssize(weight.shape); ++axis) {
    if (!varies_along(weight, axis)) weight.shape[axis] = 1;
  }
  return step;
}

/// The constant that an input reads, if that is the same for every feed.
const Tensor* fixed_constant(const Expression& input, const Dims& shape,
                             std::span<const Slot> slots) {
  const Access* access = input.as_load();
  if (access == nullptr) return nullptr;
  const std::optional<Tensor>& constant = slots[access->slot].constant;
  const bool is_fixed = constant && all_constant(shape) && all_constant(access->layout.strides) &&
                        access->layout.offset.is_constant() && element_count(shape) != 0;
  return is_fixed ? &*constant : nullptr;
}

/// The slot of a GEMM's second input, if that is the same for every feed.
std::optional<int> packable_slot(const Step& step, std::span<const Slot> slots) {
  const Contraction* op = contraction_of(step.op);
  if (op == nullptr || op->is_quantized()) return std::nullopt;
  const Dims shape = with_distinct_weights(step).inputs[1].shape;
  if (fixed_constant(step.inputs[1], shape, slots) == nullptr) return std::nullopt;
  return step.inputs[1].as_load()->slot;
}

/// The codes, zero points and scales of a quantized GEMM; none unless all of them are fixed.
std::vector<Tensor> packable_codes(const Step& step, std::span<const Slot> slots) {
  const Contraction* op = contraction_of(step.op);
  if (op == nullptr || !op->is_quantized()) return {};
  std::vector<Tensor> parts;
  for (const Expression& input : std::span(step.inputs).subspan(1)) {
    const Tensor* part = fixed_constant(input, input.shape, slots);
    if (part == nullptr) return {};
    parts.push_back(*part);
  }
  return parts;
}

BufferPtr pack_weight(const Step& step, const Tensor& constant, int threads) {
  const Expression& weight = step.inputs[1];
  const Access& access = *weight.as_load();
  const Layout& layout = access.layout;
  const StepBinding binding{.step = step};
  const Panels panels =
      std::holds_alternative<MatMul>(step.op) ? matmul_panels(binding) : conv_panels(binding);
  const WeightSource source{
      .constant = constant,
      .slot = access.slot,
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
  const auto copy = [&](std::byte* to) { copy_in_parallel(threads, bytes, to); };
  return dense_tensor(
      host_device().state().weight(weight_key(bytes, "as it is"), bytes.size(), copy),
      constant.dtype(), constant.shape());
}

}  // namespace

Constants::Constants(std::span<const Step> steps, std::span<const Slot> slots,
                     ConstantStorage storage)
    : steps_(steps),
      storage_(storage),
      packed_(steps.size()),
      unpacked_(slots.size()),
      addresses_(slots.size()) {
  for (const Slot& slot : slots) pending_.push_back({slot.constant});
  for (std::size_t index = 0; index < steps.size(); ++index) {
    const std::optional<ChosenMatrices> chosen = chosen_matrices_of(steps[index]);
    if (chosen) note_reads(chosen->choices);
    const Step& step = chosen ? chosen->stacked : steps[index];
    const std::optional<int> weight = packable_slot(step, slots);
    if (weight) pending_[*weight].packing_steps.push_back(index);
    std::vector<Tensor> codes = packable_codes(step, slots);
    const std::size_t packed_inputs = weight ? 1 : codes.size();
    if (!codes.empty())
      pending_[step.inputs[1].as_load()->slot].coded_steps.emplace_back(index, std::move(codes));
    for (std::size_t input = 0; input < step.inputs.size(); ++input) {
      if (input == 0 || input > packed_inputs) note_reads(step.inputs[input]);
    }
    note_reads(step.result);
  }
}

void Constants::note_reads(const Expression& expression) {
  for (const Instruction& instruction : expression.code) {
    if (instruction.access.slot >= 0) pending_[instruction.access.slot].is_read_unpacked = true;
  }
}

void Constants::prepare(int threads) {
  const std::lock_guard lock(mutex_);
  std::int64_t bytes = 0;
  for (const Pending& each : pending_)
    bytes += each.constant ? std::ssize(each.constant->bytes()) : 0;
  threads = static_cast<int>(std::clamp<std::int64_t>(bytes / kBytesPerThread, 1, threads));
  parallel_for(threads, std::ssize(pending_),
               [&](std::int64_t slot) { prepare_slot(slot, threads); });
  pending_ = std::vector<Pending>();
}

void Constants::prepare_slot(std::size_t slot, int threads) {
  Pending& pending = pending_[slot];
  if (!pending.constant) return;
  const Tensor& constant = *pending.constant;
  for (const std::size_t step : pending.packing_steps) {
    packed_[step] = pack_weight(with_distinct_weights(steps_[step]), constant, threads);
  }
  for (const auto& [step, parts] : pending.coded_steps) {
    const std::optional<ChosenMatrices> chosen = chosen_matrices_of(steps_[step]);
    packed_[step] = pack_codes(chosen ? chosen->stacked : steps_[step], parts, threads);
  }
  if (pending.is_read_unpacked) {
    const Tensor& kept = unpacked_[slot].emplace(
        storage_ == ConstantStorage::resident ? resident(constant, threads) : constant);
    // No step writes a constant's slot.
    addresses_[slot] = const_cast<std::byte*>(kept.bytes().data());
  }
  pending = Pending();
}

const std::byte* Constants::packed_weight(std::size_t step) const {
  return packed_[step] == nullptr ? nullptr : packed_[step]->data();
}

}  // namespace roost::cpu
