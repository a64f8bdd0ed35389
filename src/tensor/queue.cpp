#include "tensor/queue.h"

#include <atomic>
#include <new>

#include "tensor/fail.h"

namespace roost {

HostBytes allocate_host_bytes(std::size_t bytes) {
  static constexpr std::align_val_t kAlignment{64};
  void* memory = ::operator new(bytes, kAlignment, std::nothrow);
  if (memory == nullptr) fail("out of host memory: {} bytes are needed", bytes);
  return {static_cast<std::byte*>(memory),
          [](std::byte* data) { ::operator delete(data, kAlignment); }};
}

Queue::Queue() {
  static std::atomic<std::uint64_t> count = 0;
  id_ = ++count;
}

HostBytes Queue::fetch(const std::byte* from, std::size_t bytes) {
  HostBytes host = allocate_host_bytes(bytes);
  download(host.get(), from, bytes);
  return host;
}

}  // namespace roost
