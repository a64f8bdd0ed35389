#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace roost::gpu {

/// The kernels that one device has loaded, which plans share by key. Thread-safe.
template <class Kernel>
class LoadedKernels {
 public:
  using Pointer = std::shared_ptr<const Kernel>;

  /// Null if it is not loaded.
  Pointer find(const std::string& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.used_at = ++clock_;
    return found->second.kernel;
  }

  /// Gives the kernel to use, which is another thread's if that was quicker.
  Pointer add(const std::string& key, Pointer kernel) {
    const std::lock_guard lock(mutex_);
    return entries_.emplace(key, Entry{std::move(kernel), ++clock_}).first->second.kernel;
  }

  /// If more than `most` are held by no one, hands over the least recently used until half as many
  /// are left. Unloading may have to wait for the device, so it is done seldom and for many.
  std::vector<Pointer> take_surplus(std::size_t most) {
    const std::lock_guard lock(mutex_);
    std::vector<typename Entries::iterator> idle;
    for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
      if (entry->second.kernel.use_count() == 1) idle.push_back(entry);
    }
    if (idle.size() <= most) return {};
    std::sort(idle.begin(), idle.end(),
              [](auto a, auto b) { return a->second.used_at < b->second.used_at; });
    idle.resize(idle.size() - most / 2);
    std::vector<Pointer> surplus;
    surplus.reserve(idle.size());
    for (const auto entry : idle) surplus.push_back(entries_.extract(entry).mapped().kernel);
    return surplus;
  }

 private:
  struct Entry {
    Pointer kernel;
    std::uint64_t used_at = 0;
  };
  using Entries = std::map<std::string, Entry>;

  std::mutex mutex_;
  Entries entries_;
  std::uint64_t clock_ = 0;
};

}  // namespace roost::gpu
