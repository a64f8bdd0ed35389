#pragma once

#include <atomic>
#include <deque>
#include <map>
#include <mutex>
#include <variant>

#include "backends/gpu/plan_kernels.h"

namespace roost::gpu {

/// A plan's kernels for particular shapes, and for classes of size. Thread-safe.
class Specializations {
 public:
  /// The symbols, or the class.
  using Key = std::variant<Shape, std::int64_t>;

  struct Entry {
    PlanKernelsPtr alone;
    /// Bitwise identical results from less of the GPU; null if there are no such kernels.
    PlanKernelsPtr overlapped;
    bool tuned = false;
  };

  /// Changes whenever `find` may give a new answer.
  int revision() const { return revision_; }

  /// An empty one if there is none.
  Entry find(const Key& key) const {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    return found != entries_.end() ? found->second : Entry{};
  }

  /// What tuning settled on stays, so that its feed's results stay bitwise identical.
  void remember(const Key& key, Entry entry) {
    const std::lock_guard lock(mutex_);
    if (entries_[key].tuned) return;
    std::erase(untuned_, key);
    if (!entry.tuned && std::holds_alternative<Shape>(key)) untuned_.push_back(key);
    entries_[key] = std::move(entry);
    if (untuned_.size() > kMostUntuned) {
      entries_.erase(untuned_.front());
      untuned_.pop_front();
    }
    ++revision_;
  }

 private:
  static constexpr std::size_t kMostUntuned = 64;

  mutable std::mutex mutex_;
  std::map<Key, Entry> entries_;
  std::deque<Key> untuned_;
  std::atomic<int> revision_ = 0;
};

}  // namespace roost::gpu
