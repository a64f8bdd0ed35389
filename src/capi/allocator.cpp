#include "capi/allocator.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <unordered_map>

#include "roost/interop.h"

namespace roost::capi {
namespace {

/// The API version that added the last of the fields.
constexpr std::uint32_t kVersion = 25;
constexpr std::size_t kHostAlignment = 64;

/// Host memory comes from the C library, and a GPU's from Roost's pool.
class OwnAllocator : public Allocator {
 public:
  explicit OwnAllocator(const MemoryInfo& memory)
      : Allocator{kVersion, &alloc_slot, &free_slot, &info_slot, &alloc_slot, {}},
        memory_(memory),
        device_(memory.device()) {}

 private:
  static void* alloc_slot(Allocator* self, std::size_t bytes) noexcept try {
    return bytes == 0 ? nullptr : static_cast<OwnAllocator*>(self)->take(bytes);
  } catch (const std::exception&) {
    return nullptr;
  }

  static void free_slot(Allocator* self, void* memory) noexcept {
    static_cast<OwnAllocator*>(self)->give_back(memory);
  }

  static const MemoryInfo* info_slot(const Allocator* self) noexcept {
    return &static_cast<const OwnAllocator*>(self)->memory_;
  }

  void* take(std::size_t bytes) {
    if (!memory_.is_cuda()) {
      void* memory = nullptr;
      return posix_memalign(&memory, kHostAlignment, bytes) == 0 ? memory : nullptr;
    }
    const auto loan = lend(empty(DType::uint8, {static_cast<std::int64_t>(bytes)}, device_)).data;
    const std::lock_guard lock(mutex_);
    return loans_.emplace(loan.get(), loan).first->first;
  }

  void give_back(void* memory) {
    if (!memory_.is_cuda()) return std::free(memory);
    const std::lock_guard lock(mutex_);
    loans_.erase(memory);
  }

  MemoryInfo memory_;
  Device device_;
  std::mutex mutex_;
  std::unordered_map<void*, std::shared_ptr<void>> loans_;
};

}  // namespace

Allocator* Allocator::of(const MemoryInfo& memory) {
  struct Registry {
    std::mutex mutex;
    std::map<MemoryInfo, OwnAllocator> allocators;
  };
  static auto* const registry = new Registry;
  const std::lock_guard lock(registry->mutex);
  return &registry->allocators.try_emplace(memory, memory).first->second;
}

Allocator* Allocator::standard() {
  static Allocator* const allocator = of({});
  return allocator;
}

void* Allocator::allocate(std::size_t bytes) {
  if (bytes == 0) return nullptr;
  void* memory = alloc(this, bytes);
  if (memory == nullptr) refuse(ErrorCode::fail, "the allocator could not give {} bytes", bytes);
  return memory;
}

const MemoryInfo* Allocator::memory_info() const {
  const MemoryInfo* memory = info != nullptr ? info(this) : nullptr;
  if (memory == nullptr) refuse_argument("the allocator does not say where its memory lies");
  return memory;
}

char** Allocator::copy_each(const std::vector<std::string>& texts) {
  std::vector<Owned<char>> copies;
  copies.reserve(texts.size());
  for (const std::string& text : texts) copies.push_back(copy(text));
  return hand_over(copies);
}

void* Allocator::copy_bytes(std::span<const std::byte> bytes) {
  void* memory = allocate(bytes.size());
  return memory != nullptr ? std::memcpy(memory, bytes.data(), bytes.size()) : nullptr;
}

}  // namespace roost::capi
