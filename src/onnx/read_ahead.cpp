#include "onnx/read_ahead.h"

#include <algorithm>
#include <utility>

#include "tensor/cpu_count.h"

namespace roost::onnx {

ReadAhead::ReadAhead(std::vector<const StoredTensor*> tensors)
    : tensors_(std::move(tensors)), held_(tensors_.size()) {}

ReadAhead::~ReadAhead() { next_ = tensors_.size(); }

void ReadAhead::start_if_slow() {
  constexpr std::chrono::milliseconds kPatience(10);
  // Each shares a large tensor with further threads.
  constexpr int kMostReaders = 4;
  static const std::size_t kReaders = std::min(usable_cpu_count(), kMostReaders);
  if (tensors_.empty() || !readers_.empty() || kReaders < 2 ||
      std::chrono::steady_clock::now() < made_ + kPatience) {
    return;
  }
  while (readers_.size() < kReaders) readers_.push_back(std::async([this] { read(); }));
}

// An error stays in its future: the load that needs the tensor meets it again, and knows the node.
void ReadAhead::read() {
  for (std::size_t index = next_++; index < tensors_.size(); index = next_++) {
    held_[index] = tensors_[index]->load();
  }
}

}  // namespace roost::onnx
