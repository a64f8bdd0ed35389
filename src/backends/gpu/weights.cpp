#include "backends/gpu/weights.h"

#include <fmt/core.h>

#include <cstring>

#include "tensor/tensor_state.h"

namespace roost::gpu {
namespace {

// The column that row `n` of a packed weight holds; see cuda/kernels/interleave.cuh.
std::int64_t column_in_row(std::int64_t n) {
  return n / 32 * 32 + n % 8 / 2 * 8 + n % 32 / 8 * 2 + n % 2;
}

void pack(const Tensor& constant, const WeightPacking& packing, std::byte* to) {
  const Layout& layout = packing.source;
  const std::size_t line = packing.depth * size_of(constant.dtype());
  const auto lines =
      std::make_unique_for_overwrite<std::byte[]>(packing.batches * packing.columns * line);
  copy_elements(
      strided_view(constant, hints(layout.shape), hints(layout.strides), layout.offset.hint()),
      lines.get());
  for (std::int64_t batch = 0; batch < packing.batches; ++batch) {
    for (std::int64_t row = 0; row < packing.padded_columns(); ++row, to += line) {
      const std::int64_t column = column_in_row(row);
      if (column < packing.columns) {
        std::memcpy(to, lines.get() + (batch * packing.columns + column) * line, line);
      } else {
        std::memset(to, 0, line);
      }
    }
  }
}

BufferPtr upload(const Tensor& constant, const std::optional<WeightPacking>& packing,
                 DeviceState& gpu) {
  const std::size_t element = size_of(constant.dtype());
  const std::span<const std::byte> content(constant.state().data(), constant.size() * element);
  if (!packing) {
    return gpu.weight(weight_key(content, "plain"), content.size(),
                      [&](std::byte* to) { std::copy(content.begin(), content.end(), to); });
  }
  const Layout& source = packing->source;
  const std::string form =
      fmt::format("interleaved {} {} {} {} {} {}", element, packing->batches, packing->columns,
                  to_string(source.shape), to_string(source.strides), source.offset.hint());
  return gpu.weight(weight_key(content, form),
                    packing->batches * packing->padded_columns() * packing->depth * element,
                    [&](std::byte* to) { pack(constant, *packing, to); });
}

}  // namespace

bool is_weight(const Pointer& pointer, const std::vector<Slot>& slots) {
  return pointer.slot >= 0 && slots[pointer.slot].kind == Slot::Kind::constant;
}

void Weights::pin(const Kernel& kernel, const std::vector<Slot>& slots, DeviceState& gpu) {
  for (const Pointer& pointer : kernel.pointers) {
    if (!is_weight(pointer, slots) || find(pointer)) continue;
    by_slot_.emplace(pointer.slot, Entry{pointer, upload(slots[pointer.slot].constant.value(),
                                                         pointer.packing, gpu)});
  }
}

std::optional<std::byte*> Weights::find(const Pointer& pointer) const {
  for (auto [entry, end] = by_slot_.equal_range(pointer.slot); entry != end; ++entry) {
    if (entry->second.pointer == pointer) return entry->second.buffer->data();
  }
  return std::nullopt;
}

}  // namespace roost::gpu
