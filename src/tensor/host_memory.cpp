#include "tensor/host_memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "tensor/fail.h"

namespace roost {

std::byte* try_allocate_host(std::size_t bytes) {
  constexpr std::size_t kHugePage = 2U << 20U;
  const bool large = bytes >= kHugePage;
  void* memory = nullptr;
  if (posix_memalign(&memory, large ? kHugePage : 256, std::max<std::size_t>(bytes, 1)) != 0) {
    return nullptr;
  }
  // Advice only: fewer page faults and TLB misses where the kernel takes it.
  if (large) madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(memory);
}

HostBytes allocate_host_bytes(std::size_t bytes) {
  std::byte* memory = try_allocate_host(bytes);
  if (memory == nullptr) fail("out of host memory: {} bytes are needed", bytes);
  return {memory, [](std::byte* data) { std::free(data); }};
}

}  // namespace roost
