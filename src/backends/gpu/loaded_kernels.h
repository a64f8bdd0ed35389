#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "backends/gpu/parallel.h"

namespace roost::gpu {

/// The kernels that one device has loaded, which plans share by key. Thread-safe.
template <class Kernel>
class LoadedKernels {
 public:
  using Pointer = std::shared_ptr<const Kernel>;

  /// A kernel for each key. Those that are not loaded are made in parallel, each once, by `make`
  /// from the index of its key. `make_room` is called before the first of them.
  std::vector<Pointer> load(const std::vector<std::string>& keys, int threads,
                            const std::function<void()>& make_room,
                            const std::function<Pointer(std::size_t)>& make) {
    std::map<std::string, Pointer> distinct;
    std::vector<std::size_t> missing;
    for (std::size_t index = 0; index < keys.size(); ++index) {
      const auto [entry, is_new] = distinct.emplace(keys[index], find(keys[index]));
      if (is_new && entry->second == nullptr) missing.push_back(index);
    }
    if (!missing.empty()) make_room();
    in_parallel(missing.size(), threads, [&](std::size_t i) {
      const std::string& key = keys[missing[i]];
      distinct.at(key) = add(key, make(missing[i]));
    });
    std::vector<Pointer> kernels;
    kernels.reserve(keys.size());
    for (const std::string& key : keys) kernels.push_back(distinct.at(key));
    return kernels;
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

  std::mutex mutex_;
  Entries entries_;
  std::uint64_t clock_ = 0;
};

}  // namespace roost::gpu
