#pragma once

#include <atomic>
#include <chrono>
#include <cstddef>
#include <future>
#include <optional>
#include <vector>

#include "onnx/definitions.h"

namespace roost::onnx {

/// Loads tensors on other threads, in order, and holds them while it lives. Whoever loads one of
/// them meanwhile shares its bytes. Most weights are too small for threads to share one by one.
class ReadAhead {
 public:
  explicit ReadAhead(std::vector<const StoredTensor*> tensors);
  ReadAhead(const ReadAhead&) = delete;
  ReadAhead& operator=(const ReadAhead&) = delete;
  ~ReadAhead();

  /// Starts the threads once this has lived for a while, so a small model needs none.
  void start_if_slow();

 private:
  void read();

  std::vector<const StoredTensor*> tensors_;
  std::vector<std::optional<Tensor>> held_;
  std::chrono::steady_clock::time_point made_ = std::chrono::steady_clock::now();
  std::atomic<std::size_t> next_ = 0;
  /// Last, so that they end before the rest goes.
  std::vector<std::future<void>> readers_;
};

}  // namespace roost::onnx
