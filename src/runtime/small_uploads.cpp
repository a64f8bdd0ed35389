#include "runtime/small_uploads.h"

#include <algorithm>
#include <bit>

#include "tensor/device_state.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

/// More is better sent on a queue of its own, beside the previous run.
constexpr std::size_t kMostBytes = 64U << 10U;

std::size_t aligned(std::size_t bytes) { return (bytes + 15) / 16 * 16; }

}  // namespace

bool SmallUploads::add(const Tensor& tensor, std::byte*& address) {
  if (device_.is_host() || !tensor.state().buffer->device().is_host()) return false;
  const std::size_t bytes = byte_count(tensor.dtype(), tensor.shape());
  if (bytes == 0 || bytes > kMostBytes - bytes_) return false;
  parts_.push_back({tensor.bytes(), &address});
  bytes_ += aligned(bytes);
  return true;
}

BufferPtr SmallUploads::send(Queue& queue) {
  if (parts_.empty()) return nullptr;
  // A mask that grows goes last, where it moves no address that a replayed graph holds.
  std::stable_sort(parts_.begin(), parts_.end(),
                   [](const Part& a, const Part& b) { return a.bytes.size() < b.bytes.size(); });
  BufferPtr buffer = device_.allocate(std::bit_ceil(bytes_), queue);
  std::vector<std::byte> packed;
  packed.reserve(bytes_);
  std::size_t padding = 0;
  for (const Part& part : parts_) {
    padding += aligned(packed.size()) - packed.size();
    packed.resize(aligned(packed.size()));
    *part.address = buffer->data() + packed.size();
    packed.insert(packed.end(), part.bytes.begin(), part.bytes.end());
  }
  queue.upload_padded(buffer->data(), packed.data(), packed.size(), padding);
  return buffer;
}

}  // namespace roost
