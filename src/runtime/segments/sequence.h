#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "roost/tensor.h"

namespace roost::segments {

/// A list of tensors that is cheap to copy, and to change at its ends, as a loop does on each trip.
/// Copies are windows on one store, which only grows, so they must all stay in one thread.
class Sequence {
 public:
  Sequence() = default;
  explicit Sequence(const std::vector<Tensor>& tensors);

  std::int64_t size() const { return end_ - begin_; }
  Tensor at(std::int64_t position) const;
  std::vector<Tensor> tensors() const;

  void insert(std::int64_t position, Tensor tensor);
  void erase(std::int64_t position);

 private:
  struct Store {
    std::deque<Tensor> tensors;
    /// The number of the first, which falls below 0 as others are put before it.
    std::int64_t first = 0;
  };

  std::shared_ptr<Store> store_ = std::make_shared<Store>();
  std::int64_t begin_ = 0;
  std::int64_t end_ = 0;
};

}  // namespace roost::segments
