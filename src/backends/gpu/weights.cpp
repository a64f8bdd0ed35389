#include "backends/gpu/weights.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "backends/gpu/parallel.h"
#include "tensor/cpu_count.h"
#include "tensor/tensor_state.h"

namespace roost::gpu {
namespace {

constexpr std::int64_t kGroupRows = 32;
/// Each holds a packed weight in host memory.
constexpr int kMostPackingThreads = 8;
constexpr std::size_t kBytesForThread = 16U << 20U;

// The column that row `n` of a group holds; see cuda/kernels/interleave.cuh.
std::int64_t column_in_row(std::int64_t n) { return n % 8 / 2 * 8 + n / 8 * 2 + n % 2; }

// The lines are put in order where they lie, a group at a time. It goes from the last, since
// padding moves them up.
void pack(const Tensor& constant, const WeightPacking& packing, std::byte* to) {
  const Layout& layout = packing.source;
  const std::size_t line = packing.depth * size_of(constant.dtype());
  copy_elements(
      strided_view(constant, hints(layout.shape), hints(layout.strides), layout.offset.hint()), to);
  std::vector<std::byte> group(kGroupRows * line);
  const std::int64_t rows = packing.padded_columns();
  for (std::int64_t batch = packing.batches; batch-- > 0;) {
    for (std::int64_t first = rows - kGroupRows; first >= 0; first -= kGroupRows) {
      const std::int64_t count = std::clamp<std::int64_t>(packing.columns - first, 0, kGroupRows);
      const auto end =
          std::copy_n(to + (batch * packing.columns + first) * line, count * line, group.begin());
      std::fill(end, group.end(), std::byte{0});
      for (std::int64_t row = 0; row < kGroupRows; ++row) {
        std::memcpy(to + (batch * rows + first + row) * line, &group[column_in_row(row) * line],
                    line);
      }
    }
  }
}

// See Pointer::in_fragments.
void order_in_fragments(std::span<const std::byte> codes, std::byte* to) {
  constexpr std::uint32_t kLow = 0x0F0F0F0F;
  constexpr std::size_t kPiece = 16;
  for (std::size_t at = 0; at + kPiece <= codes.size(); at += kPiece) {
    std::uint32_t in[4];
    std::memcpy(in, &codes[at], kPiece);
    // Byte i of each belongs to word i.
    const std::uint32_t parts[] = {
        (in[0] & kLow) | (in[1] & kLow) << 4U, (in[2] & kLow) | (in[3] & kLow) << 4U,
        (in[0] >> 4U & kLow) | (in[1] & ~kLow), (in[2] >> 4U & kLow) | (in[3] & ~kLow)};
    std::uint32_t out[4] = {};
    for (unsigned i = 0; i < 4; ++i) {
      for (unsigned j = 0; j < 4; ++j) out[i] |= (parts[j] >> 8 * i & 0xFFU) << 8 * j;
    }
    std::memcpy(to + at, out, kPiece);
  }
}

BufferPtr upload(const Tensor& constant, const Pointer& pointer, DeviceState& gpu) {
  const std::size_t element = size_of(constant.dtype());
  const std::span<const std::byte> content(constant.state().data(), constant.size() * element);
  if (pointer.in_fragments) {
    return gpu.weight(weight_key(content, "fragments"), content.size(),
                      [&](std::byte* to) { order_in_fragments(content, to); });
  }
  const std::optional<WeightPacking>& packing = pointer.packing;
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

void Weights::pin(const KernelSet& kernels, const std::vector<Slot>& slots, DeviceState& gpu) {
  std::vector<Entry*> added;
  std::size_t bytes = 0;
  for (const LoadedKernel& one : kernels) {
    for (const Pointer& pointer : one.kernel.pointers) {
      if (!is_weight(pointer, slots) || entry_for(pointer) != nullptr) continue;
      added.push_back(&by_slot_.emplace(pointer.slot, Entry{pointer})->second);
      bytes += slots[pointer.slot].bytes().hint();
    }
  }
  const auto threads = static_cast<int>(std::min<std::size_t>(
      bytes / kBytesForThread + 1, std::min(kMostPackingThreads, usable_cpu_count())));
  in_parallel(added.size(), threads, [&](std::size_t i) {
    const Pointer& pointer = added[i]->pointer;
    added[i]->buffer = upload(slots[pointer.slot].constant.value(), pointer, gpu);
  });
}

const Weights::Entry* Weights::entry_for(const Pointer& pointer) const {
  for (auto [entry, end] = by_slot_.equal_range(pointer.slot); entry != end; ++entry) {
    if (entry->second.pointer == pointer) return &entry->second;
  }
  return nullptr;
}

std::optional<std::byte*> Weights::find(const Pointer& pointer) const {
  const Entry* const entry = entry_for(pointer);
  return entry != nullptr ? std::optional(entry->buffer->data()) : std::nullopt;
}

}  // namespace roost::gpu
