#include "backends/vulkan/execution/arguments.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "backends/gpu/assumptions.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

constexpr std::size_t kWord = sizeof(std::uint64_t);

std::size_t round_up(std::size_t value, std::size_t step) {
  return (value + step - 1) / step * step;
}

}  // namespace

Arguments::Arguments(Gpu& gpu, const gpu::BoundKernels& bound) : gpu_(gpu) {
  for (const gpu::LoadedKernel& one : bound.kernels) add(bound, one.kernel);
  changed_end_ = words_.size();
  advance(bound.symbols);
  if (widest_ > gpu_.adapter().properties.limits.maxUniformBufferRange) {
    fail("a shader would need {} bytes of arguments, which is more than {} takes", widest_,
         gpu_.name());
  }
  // The binding is as wide for the last entry as for any other.
  memory_ = gpu_.local().acquire(words_.size() * kWord + widest_);
  if (memory_ == nullptr) fail("out of memory on {}: there is no room for arguments", gpu_.name());
  table_ = gpu_.local().locate(memory_);
  for (Entry& entry : entries_) {
    if (entry.grid_offset) *entry.grid_offset += table_.offset;
  }
}

Arguments::~Arguments() { gpu_.local().release(memory_); }

void Arguments::add(const gpu::BoundKernels& bound, const gpu::Kernel& shader) {
  const Shape& symbols = bound.symbols;
  const std::size_t alignment = gpu_.adapter().properties.limits.minUniformBufferOffsetAlignment;
  const std::size_t first = round_up(words_.size() * kWord, std::max(alignment, 2 * kWord)) / kWord;
  words_.resize(first);
  for (const gpu::Pointer& pointer : shader.pointers) {
    const std::optional<std::byte*> weight = bound.plan.weights.find(pointer);
    // An empty weight may lie nowhere.
    words_.push_back(weight ? gpu_.tensors().find(*weight, 0).value_or(Location{}).address : 0);
    if (weight) continue;
    const int slot = pointer.slot;
    auto moving = std::find_if(moving_.begin(), moving_.end(),
                               [&](const Moving& other) { return other.slot == slot; });
    if (moving == moving_.end()) moving = moving_.insert(moving, {slot});
    moving->words.push_back(words_.size() - 1);
  }
  for (const Dim& dim : shader.dims) {
    if (gpu::depends_on(dim, bound.plan.decode_symbols)) changing_.push_back({&dim, words_.size()});
    words_.push_back(dim.evaluate(symbols));
  }
  widest_ = std::max<VkDeviceSize>(widest_, round_up((words_.size() - first) * kWord, 2 * kWord));

  Entry& entry = entries_.emplace_back();
  entry.offset = first * kWord;
  entry.grid = grid_for(shader.blocks.evaluate(symbols));
  if (gpu::depends_on(shader.blocks, bound.plan.decode_symbols)) {
    entry.grid_offset = words_.size() * kWord;
    changing_.push_back({&shader.blocks, words_.size(), true});
    words_.insert(words_.end(), {0, 1});  // Three 32-bit counts, of which the last is always 1.
  }
}

// A grid that is too long for one axis is folded, and shaders skip the surplus.
VkDispatchIndirectCommand Arguments::grid_for(std::int64_t blocks) const {
  const std::int64_t most = gpu_.target().most_blocks;
  const std::int64_t folds = std::max<std::int64_t>((blocks + most - 1) / most, 1);
  if (blocks > std::numeric_limits<std::int32_t>::max()) {
    fail("a shader would need {} workgroups, which is more than a GPU can launch", blocks);
  }
  return {static_cast<std::uint32_t>((blocks + folds - 1) / folds),
          static_cast<std::uint32_t>(folds), 1};
}

void Arguments::set(std::size_t word, std::uint64_t value) {
  if (std::exchange(words_[word], value) == value) return;
  first_changed_ = changed_end_ == 0 ? word : std::min(first_changed_, word);
  changed_end_ = std::max(changed_end_, word + 1);
}

void Arguments::advance(std::span<const std::int64_t> symbols) {
  for (const auto& [dim, word, is_grid] : changing_) {
    std::uint64_t value = dim->evaluate(symbols);
    if (is_grid) {
      const VkDispatchIndirectCommand grid = grid_for(static_cast<std::int64_t>(value));
      value = grid.x | std::uint64_t{grid.y} << 32U;
    }
    set(word, value);
  }
}

void Arguments::update(const Launch& launch) {
  for (Moving& moving : moving_) {
    const bool is_status = moving.slot == gpu::Pointer::kStatus;
    const auto* data =
        is_status ? reinterpret_cast<const std::byte*>(launch.status) : launch.slots[moving.slot];
    // Mapped memory may come back at its old place on the host, but at a new one on the device.
    if (data == moving.known && !gpu_.is_unified()) continue;
    moving.known = data;
    const Heap& heap = is_status ? gpu_.mapped() : gpu_.tensors();
    // An empty tensor may lie nowhere.
    const VkDeviceAddress address = heap.find(data, 0).value_or(Location{}).address;
    for (const std::size_t word : moving.words) set(word, address);
  }
  if (changed_end_ == 0) return;
  const auto changed = std::span(words_).first(changed_end_).subspan(first_changed_);
  gpu_.timeline().add([&](VkCommandBuffer commands) {
    write_inline(commands, {table_.buffer, table_.offset + first_changed_ * kWord},
                 std::as_bytes(changed));
  });
  changed_end_ = 0;
}

}  // namespace roost::vulkan
