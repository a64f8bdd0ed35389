#include "backends/vulkan/device/heap.h"

#include <algorithm>
#include <unordered_map>

#include "backends/vulkan/device/owned.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::size_t kSlabBytes = 16U << 20U;
constexpr std::size_t kOverlappedSlabBytes = 256U << 20U;
constexpr std::size_t kLargestSharedBlock = 2U << 20U;

bool is_out_of_memory(VkResult result) {
  return result == VK_ERROR_OUT_OF_DEVICE_MEMORY || result == VK_ERROR_OUT_OF_HOST_MEMORY ||
         result == VK_ERROR_TOO_MANY_OBJECTS;
}

std::optional<std::uint32_t> type_for(const Adapter& adapter, Heap::Kind kind,
                                      std::uint32_t allowed) {
  constexpr VkFlags kLocal = VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT;
  constexpr VkFlags kCoherent = VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
  constexpr VkFlags kCached = kCoherent | VK_MEMORY_PROPERTY_HOST_CACHED_BIT;
  if (kind == Heap::Kind::device) return adapter.memory_type(kLocal, allowed);
  for (const VkFlags wanted : {adapter.unified ? kCached | kLocal : kCached, kCached, kCoherent}) {
    if (const auto type = adapter.memory_type(wanted, allowed)) return type;
  }
  return std::nullopt;
}

}  // namespace

struct Heap::Slab {
  explicit Slab(Heap& heap) : count(heap.slab_count_), memory(heap.device_), buffer(heap.device_) {
    ++count;
  }
  Slab(const Slab&) = delete;
  Slab& operator=(const Slab&) = delete;
  ~Slab() { --count; }

  /// The first gap that is large enough.
  std::byte* take(std::size_t bytes) {
    const auto gap = std::find_if(gaps.begin(), gaps.end(),
                                  [&](const auto& one) { return one.second >= bytes; });
    if (gap == gaps.end()) return nullptr;
    const auto [offset, length] = *gap;
    gaps.erase(gap);
    if (length > bytes) gaps.emplace(offset + bytes, length - bytes);
    blocks.emplace(offset, bytes);
    return start + offset;
  }

  void give_back(std::size_t offset) {
    auto gap = gaps.emplace(offset, blocks.extract(offset).mapped()).first;
    const auto join_next = [&](auto first) {
      const auto next = std::next(first);
      if (next == gaps.end() || first->first + first->second != next->first) return;
      first->second += next->second;
      gaps.erase(next);
    };
    join_next(gap);
    if (gap != gaps.begin()) join_next(std::prev(gap));
  }

  std::atomic<std::uint32_t>& count;
  Owned<VkDeviceMemory, &Loader::vkFreeMemory> memory;
  Owned<VkBuffer, &Loader::vkDestroyBuffer> buffer;
  VkDeviceAddress address = 0;
  std::byte* start = nullptr;
  std::size_t size = 0;
  /// Lengths, by offset.
  std::map<std::size_t, std::size_t> gaps;
  std::unordered_map<std::size_t, std::size_t> blocks;
};

Heap::Heap(const Adapter& adapter, VkDevice device, Kind kind)
    : adapter_(adapter),
      device_(device),
      kind_(kind),
      most_slabs_(adapter.properties.limits.maxMemoryAllocationCount / 2) {}

Heap::~Heap() = default;

std::unique_ptr<Heap::Slab> Heap::allocate(std::size_t bytes) {
  auto slab = std::make_unique<Slab>(*this);
  // A driver need not align its memory as well as Roost's blocks are.
  slab->size = bytes + kAlignment;
  if (slab->size > adapter_.largest_allocation || slab_count_ > most_slabs_) return nullptr;
  const VkBufferCreateInfo buffer = {
      .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
      .size = slab->size,
      .usage = VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT |
               VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
               VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT | VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT};
  VkResult result = slab->buffer.try_create(vk().vkCreateBuffer, buffer);
  if (is_out_of_memory(result)) return nullptr;
  check(result, "vkCreateBuffer");

  VkMemoryRequirements needs = {};
  vk().vkGetBufferMemoryRequirements(device_, slab->buffer.get(), &needs);
  const std::optional<std::uint32_t> type = type_for(adapter_, kind_, needs.memoryTypeBits);
  if (!type) fail("{} has no memory that suits a buffer", adapter_.properties.deviceName);
  const VkPhysicalDeviceMemoryProperties& all = adapter_.memory;
  if (needs.size > all.memoryHeaps[all.memoryTypes[*type].heapIndex].size) return nullptr;
  const VkMemoryAllocateFlagsInfo flags = {.sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_FLAGS_INFO,
                                           .flags = VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT};
  const VkMemoryAllocateInfo memory = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, &flags, needs.size,
                                       *type};
  result = slab->memory.try_create(vk().vkAllocateMemory, memory);
  if (is_out_of_memory(result)) return nullptr;
  check(result, "vkAllocateMemory");
  vk().vkBindBufferMemory.checked(device_, slab->buffer.get(), slab->memory.get(), 0);

  const VkBufferDeviceAddressInfo which = {.sType = VK_STRUCTURE_TYPE_BUFFER_DEVICE_ADDRESS_INFO,
                                           .buffer = slab->buffer.get()};
  slab->address = vk().vkGetBufferDeviceAddress(device_, &which);
  void* start = reinterpret_cast<void*>(slab->address);
  if (kind_ == Kind::mapped) {
    vk().vkMapMemory.checked(device_, slab->memory.get(), 0, VK_WHOLE_SIZE, 0, &start);
  }
  slab->start = static_cast<std::byte*>(start);
  slab->gaps.emplace(-reinterpret_cast<std::uintptr_t>(start) % kAlignment, bytes);
  return slab;
}

std::byte* Heap::acquire(std::size_t bytes) {
  bytes = (bytes + kAlignment - 1) / kAlignment * kAlignment;
  const bool is_crowded = slab_count_ >= most_slabs_ / 2;
  const bool shares = is_crowded || bytes <= kLargestSharedBlock;
  if (shares) {
    const std::lock_guard lock(mutex_);
    for (const auto& entry : slabs_) {
      if (std::byte* block = entry.second->take(bytes)) return block;
    }
  }
  const std::size_t shared_bytes = is_crowded ? kOverlappedSlabBytes : kSlabBytes;
  std::unique_ptr<Slab> slab = shares && bytes < shared_bytes ? allocate(shared_bytes) : nullptr;
  if (slab == nullptr) slab = allocate(bytes);
  if (slab == nullptr) return nullptr;
  std::byte* block = slab->take(bytes);
  const std::lock_guard lock(mutex_);
  slabs_.emplace(slab->start, std::move(slab));
  return block;
}

void Heap::release(std::byte* data) {
  const std::lock_guard lock(mutex_);
  Slab& slab = *slab_of(data);
  slab.give_back(data - slab.start);
  if (slab.blocks.empty()) slabs_.erase(slabs_.find(slab.start));
}

Heap::Slab* Heap::slab_of(const std::byte* data) const {
  const auto after = slabs_.upper_bound(data);
  return after == slabs_.begin() ? nullptr : std::prev(after)->second.get();
}

std::optional<Location> Heap::find(const std::byte* data, std::size_t bytes) const {
  const std::lock_guard lock(mutex_);
  const Slab* slab = slab_of(data);
  if (slab == nullptr) return std::nullopt;
  const auto offset = static_cast<std::size_t>(data - slab->start);
  if (offset > slab->size || bytes > slab->size - offset) return std::nullopt;
  return Location{slab->buffer.get(), offset, slab->address + offset};
}

Location Heap::locate(const std::byte* data) const {
  const std::optional<Location> location = find(data, 0);
  if (!location) fail("internal error: {} is not Vulkan memory", static_cast<const void*>(data));
  return *location;
}

}  // namespace roost::vulkan
