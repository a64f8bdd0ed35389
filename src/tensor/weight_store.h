#pragma once

#include <cstddef>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <utility>

#include "tensor/device_state.h"

namespace roost {

/// A device's weights, by content. One that no one holds stays until its room is needed.
class WeightStore {
 public:
  /// Beyond `idle_allowance` bytes of idle weights, those idle longest are evicted.
  WeightStore(DeviceState& device, std::size_t idle_allowance)
      : device_(device), idle_allowance_(idle_allowance) {}

  /// Holding the result pins the weight. Of racing callers, only one runs `make`.
  BufferPtr find_or_make(const WeightKey& key, const std::function<BufferPtr()>& make);
  /// Returns idle weights to the pool, until no more than this many bytes of them are left.
  void evict_to(std::size_t idle_bytes);
  std::size_t idle_bytes() const;

 private:
  struct Entry {
    std::mutex making;
    BufferPtr buffer;
    int pins = 0;
    /// Meaningful while there are no pins.
    std::list<WeightKey>::iterator idle_position;
  };

  Entry& pin(const WeightKey& key);
  void unpin(const WeightKey& key) noexcept;

  DeviceState& device_;
  std::size_t idle_allowance_;
  mutable std::mutex mutex_;
  std::map<WeightKey, Entry> entries_;
  /// The oldest first.
  std::list<WeightKey> idle_;
  std::size_t idle_bytes_ = 0;
};

}  // namespace roost
