#include "tensor/queue.h"

#include <atomic>

namespace roost {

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
