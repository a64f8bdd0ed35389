#include "runtime/ops/copy_view.h"

#include <cstdlib>

#include "graph/build.h"
#include "runtime/ops/op_programs.h"
#include "tensor/device_state.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost::ops {
namespace {

constexpr std::int64_t kInputAlignment = 16;
constexpr std::int64_t kWordBytes = 8;

enum class Step : std::uint8_t { none, adjacent, forward, backward };

Step step_of(std::int64_t stride) {
  if (stride == 0) return Step::none;
  if (stride == 1) return Step::adjacent;
  return stride > 0 ? Step::forward : Step::backward;
}

/// Moving bits as integers keeps the payloads of NaNs, and lets dtypes share kernels.
DType bits_dtype(std::int64_t size) {
  if (size == 1) return DType::uint8;
  if (size == 2) return DType::uint16;
  return size == 4 ? DType::uint32 : DType::uint64;
}

/// The memory that a view reaches, as a flat input that starts at an aligned address.
struct Source {
  Tensor words;
  /// How far into the words the view's lowest element lies.
  std::int64_t skipped_bytes = 0;
};

Source source_of(const Tensor& view, std::int64_t word_bytes) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(view.dtype()));
  const Reach reach = reach_of(view.shape(), view.strides());
  const std::byte* lowest = view.state().data() + reach.lowest * element_bytes;
  const auto skipped =
      static_cast<std::int64_t>(reinterpret_cast<std::uintptr_t>(lowest) % kInputAlignment);

  auto state = std::make_shared<TensorState>();
  state->buffer = view.state().buffer;
  state->own_status = view.state().own_status;
  state->dtype = bits_dtype(word_bytes);
  state->shape = {(skipped + reach.count() * element_bytes + word_bytes - 1) / word_bytes};
  state->strides = {1};
  state->byte_offset = static_cast<std::size_t>(lowest - skipped - state->buffer->data());
  return {Tensor(std::move(state)), skipped};
}

/// An empty tensor of shape [0, *numbers]. Only the sizes of inputs become symbols, so this is how
/// a positive number reaches a kernel without being compiled into it.
Tensor carrying(Shape numbers, const Tensor& view, Queue& queue) {
  numbers.insert(numbers.begin(), 0);
  return dense_tensor(view.state().buffer->device().allocate(0, queue), DType::uint8,
                      std::move(numbers));
}

/// Operands: the words, [0, skipped elements + 1], and [0, size, |stride|] for each axis.
Value trace_strided(const Values& operands, const std::vector<Step>& steps, bool aligned) {
  Layout layout{.offset = aligned ? Dim(0) : operands[1].dim(1) - 1};
  for (std::size_t axis = 0; axis < steps.size(); ++axis) {
    const Dim& size = operands[axis + 2].dim(1);
    const Dim& distance = operands[axis + 2].dim(2);
    layout.shape.push_back(size);
    switch (steps[axis]) {
      case Step::none: layout.strides.emplace_back(0); break;
      case Step::adjacent: layout.strides.emplace_back(1); break;
      case Step::forward: layout.strides.push_back(distance); break;
      case Step::backward:
        layout.strides.push_back(-distance);
        layout.offset = layout.offset + (size - 1) * distance;
    }
  }
  return map(Function::copy, view(operands[0], std::move(layout)));
}

Tensor copy_strided(const Tensor& view, Queue& queue) {
  const auto element_bytes = static_cast<std::int64_t>(size_of(view.dtype()));
  const Source source = source_of(view, element_bytes);
  const bool aligned = source.skipped_bytes == 0;
  std::vector operands = {source.words,
                          carrying({source.skipped_bytes / element_bytes + 1}, view, queue)};
  Signature signature{"copy of a view", {aligned ? 1 : 0}};
  std::vector<Step> steps;
  for (const StridedAxis& axis : coalesce(view.shape(), view.strides())) {
    // Two bits an axis. No size is below 2, so there are fewer than 64 axes.
    std::int64_t& kinds = signature.attributes.at(1 + steps.size() / 16);
    steps.push_back(step_of(axis.stride));
    kinds = kinds * 4 + static_cast<std::int64_t>(steps.back());
    operands.push_back(carrying({axis.size, std::abs(axis.stride)}, view, queue));
  }
  const auto trace = [steps, aligned](Graph& /*graph*/, const Values& values) {
    return Values{trace_strided(values, steps, aligned)};
  };
  return run_op(signature, operands, Stream{queue.handle()}, trace).front();
}

/// Operands: aligned words, and [0, count]. Each result joins the ends of two neighbours.
Value trace_shifted(const Values& operands, std::int64_t skipped_bytes) {
  const Value words = operands[0];
  const Dim& count = operands[1].dim(1);
  const std::int64_t first = skipped_bytes / kWordBytes;
  const auto shift = static_cast<double>(skipped_bytes % kWordBytes * 8);
  const Value low = slice(words, 0, first, count);
  if (shift == 0) return map(Function::copy, low);
  // The word after the last may lie outside the memory. Its bytes are then not needed, and the
  // clamping of an unchecked gather keeps it from being read.
  const Value next = iota(words.graph(), count) + static_cast<double>(first + 1);
  const Value high = take(words, 0, next, {.checked = false});
  return map(Function::shift_right, low, shift) | map(Function::shift_left, high, 64 - shift);
}

/// Row-major bytes at any address move as whole words.
Tensor copy_shifted(const Tensor& view, Queue& queue) {
  const Source source = source_of(view, kWordBytes);
  const auto bytes = static_cast<std::int64_t>(byte_count(view.dtype(), view.shape()));
  const std::array operands = {source.words,
                               carrying({(bytes + kWordBytes - 1) / kWordBytes}, view, queue)};
  const auto trace = [skipped = source.skipped_bytes](Graph& /*graph*/, const Values& values) {
    return Values{trace_shifted(values, skipped)};
  };
  return run_op({"unaligned copy", {source.skipped_bytes}}, operands, Stream{queue.handle()}, trace)
      .front();
}

}  // namespace

Tensor copy_view(const Tensor& view, Queue& queue) {
  const Tensor bits =
      view.state().is_dense() ? copy_shifted(view, queue) : copy_strided(view, queue);
  return dense_tensor(bits.state().buffer, view.dtype(), view.shape());
}

}  // namespace roost::ops
