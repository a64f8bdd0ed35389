#pragma once

#include <algorithm>
#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <vector>

#include "backends/gpu/plan_kernels.h"

namespace roost::gpu {

/// A shape that has run this often gets kernels with its sizes built in.
constexpr int kRunsBeforeSpecializing = 32;

/// A plan's kernels for particular shapes. They have the steady symbols built in, and
/// serve every value of the decode symbols. Thread-safe.
class Specializations {
 public:
  struct Entry {
    Shape symbols;
    PlanKernelsPtr kernels;
    bool tuned = false;
  };

  explicit Specializations(std::vector<int> decode_symbols)
      : decode_symbols_(std::move(decode_symbols)) {}

  /// What to put in the place of each symbol.
  Dims sizes(const Shape& symbols) const {
    Dims sizes = to_dims(symbols);
    for (const int symbol : decode_symbols_) sizes[symbol] = Dim::symbol(symbol, symbols[symbol]);
    return sizes;
  }

  /// Changes whenever `find` may give a new answer.
  int revision() const { return revision_; }

  /// Null if there are none.
  PlanKernelsPtr find(const Shape& symbols) {
    const std::lock_guard lock(mutex_);
    const Entry* found = entry_for(symbols);
    return found != nullptr ? found->kernels : nullptr;
  }

  bool is_tuned(const Shape& symbols) {
    const std::lock_guard lock(mutex_);
    const Entry* found = entry_for(symbols);
    return found != nullptr && found->tuned;
  }

  /// What tuning settled on stays, so that its feed's results stay bitwise identical.
  void remember(Entry entry) {
    const std::lock_guard lock(mutex_);
    if (Entry* found = entry_for(entry.symbols)) {
      if (!found->tuned) *found = std::move(entry);
    } else {
      const auto untuned = [](const Entry& other) { return !other.tuned; };
      if (std::count_if(entries_.begin(), entries_.end(), untuned) >= kMostUntuned) {
        entries_.erase(std::find_if(entries_.begin(), entries_.end(), untuned));
      }
      entries_.push_back(std::move(entry));
    }
    ++revision_;
  }

 private:
  static constexpr std::int64_t kMostUntuned = 64;

  Shape steady(Shape symbols) const {
    for (const int symbol : decode_symbols_) symbols[symbol] = 0;
    return symbols;
  }

  Entry* entry_for(const Shape& symbols) {
    const Shape key = steady(symbols);
    const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& other) {
      return steady(other.symbols) == key;
    });
    return found == entries_.end() ? nullptr : &*found;
  }

  std::vector<int> decode_symbols_;
  std::mutex mutex_;
  std::list<Entry> entries_;
  std::atomic<int> revision_ = 0;
};

}  // namespace roost::gpu
