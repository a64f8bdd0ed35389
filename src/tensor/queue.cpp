#include "tensor/queue.h"

#include <atomic>

namespace roost {

Queue::Queue() {
  static std::atomic<std::uint64_t> count = 0;
  id_ = ++count;
}

void Queue::copy_rows(const RowCopy& rows) {
  for (std::size_t row = 0; row < rows.rows; ++row) {
    copy(rows.to + row * rows.to_pitch, rows.from + row * rows.from_pitch, rows.width);
  }
}

HostBytes Queue::fetch(const std::byte* from, std::size_t bytes) {
  HostBytes host = allocate_host_bytes(bytes);
  download(host.get(), from, bytes);
  return host;
}

}  // namespace roost
