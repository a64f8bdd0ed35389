#include "tensor/named_cache.h"

#include <map>
#include <mutex>
#include <unordered_set>

#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

// Dropping a tensor may call a deleter of the caller's, so none is dropped under the lock.
class NamedCache final : public Cache {
 public:
  explicit NamedCache(DeviceState& device) : device_(device) {}

  void set(const std::string& key, const Tensor& tensor) override {
    Tensor resident = tensor.to(Device(device_.shared_from_this()));
    const std::lock_guard lock(mutex_);
    std::swap(entries_.try_emplace(key, resident).first->second, resident);
  }

  std::string add(const Tensor& tensor) override {
    const Tensor resident = tensor.to(Device(device_.shared_from_this()));
    const std::lock_guard lock(mutex_);
    for (;;) {
      std::string key = fmt::format("tensor-{}", ++added_);
      if (entries_.try_emplace(key, resident).second) return key;
    }
  }

  Tensor get(const std::string& key) const override {
    const std::lock_guard lock(mutex_);
    return find(key)->second;
  }

  void erase(const std::string& key) override {
    Entries::node_type removed;
    const std::lock_guard lock(mutex_);
    removed = entries_.extract(find(key));
  }

  void clear() override {
    Entries removed;
    const std::lock_guard lock(mutex_);
    removed.swap(entries_);
  }

  bool contains(const std::string& key) const override {
    const std::lock_guard lock(mutex_);
    return entries_.contains(key);
  }

  std::size_t size() const override {
    const std::lock_guard lock(mutex_);
    return entries_.size();
  }

  std::vector<std::string> keys() const override {
    const std::lock_guard lock(mutex_);
    std::vector<std::string> keys;
    keys.reserve(entries_.size());
    for (const auto& entry : entries_) keys.push_back(entry.first);
    return keys;
  }

  std::size_t bytes() const override {
    const std::lock_guard lock(mutex_);
    std::unordered_set<const Buffer*> counted;
    std::size_t total = 0;
    for (const auto& entry : entries_) {
      const Buffer* buffer = entry.second.state().buffer.get();
      if (counted.insert(buffer).second) total += buffer->size();
    }
    return total;
  }

 private:
  using Entries = std::map<std::string, Tensor>;

  Entries::const_iterator find(const std::string& key) const {
    const auto found = entries_.find(key);
    if (found == entries_.end()) {
      throw KeyError(fmt::format("the cache of {} has no key \"{}\"", device_.name(), key));
    }
    return found;
  }

  DeviceState& device_;
  mutable std::mutex mutex_;
  Entries entries_;
  std::uint64_t added_ = 0;
};

}  // namespace

std::unique_ptr<Cache> make_named_cache(DeviceState& device) {
  return std::make_unique<NamedCache>(device);
}

}  // namespace roost
