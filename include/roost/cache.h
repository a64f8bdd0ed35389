#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "roost/tensor.h"

namespace roost {

/// Tensors that stay on a device under a key until they are removed; they are never evicted.
/// Removing an entry leaves valid every tensor that came from it. Thread-safe.
class Cache {
 public:
  virtual ~Cache() = default;

  /// A tensor from another device is copied to this one.
  virtual void set(const std::string& key, const Tensor& tensor) = 0;
  /// Sets a fresh key, and returns it.
  virtual std::string add(const Tensor& tensor) = 0;
  /// These two raise a KeyError for an unknown key.
  virtual Tensor get(const std::string& key) const = 0;
  virtual void erase(const std::string& key) = 0;
  virtual void clear() = 0;

  virtual bool contains(const std::string& key) const = 0;
  virtual std::size_t size() const = 0;
  /// In sorted order.
  virtual std::vector<std::string> keys() const = 0;
  /// The memory that the entries keep alive. What they share counts once.
  virtual std::size_t bytes() const = 0;
};

}  // namespace roost
