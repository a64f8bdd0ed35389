#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "capi/memory_info.h"
#include "capi/status.h"

namespace roost::capi {

/// OrtAllocator. Callers make their own and call ours directly, so the fields are the ABI. Of a
/// caller's, only the first four are read.
struct Allocator {
  std::uint32_t version;
  void* (*alloc)(Allocator* self, std::size_t bytes);
  void (*free)(Allocator* self, void* memory);
  const MemoryInfo* (*info)(const Allocator* self);
  void* (*reserve)(Allocator* self, std::size_t bytes);
  /// GetStats, AllocOnStream and Shrink, which may be null.
  void* optional[3];

  /// Roost's own. They live as long as the process, so no tensor outlives its allocator.
  static Allocator* of(const MemoryInfo& memory);
  static Allocator* standard();

  /// Raises an Error if there is not enough.
  void* allocate(std::size_t bytes);
  void deallocate(void* memory) { free(this, memory); }
  const MemoryInfo* memory_info() const;

  /// Memory that is given back here, unless it is released to the caller first.
  struct Deleter {
    Allocator* allocator;
    void operator()(void* memory) const { allocator->deallocate(memory); }
  };
  template <class Element>
  using Owned = std::unique_ptr<Element, Deleter>;

  /// Null if there are no elements.
  template <class Element>
  Owned<Element> copy(std::span<const Element> elements) {
    return {static_cast<Element*>(copy_bytes(std::as_bytes(elements))), {this}};
  }
  /// With a terminating zero.
  Owned<char> copy(const std::string& text) { return copy<char>({text.c_str(), text.size() + 1}); }
  /// An array of such copies, all for the caller to free.
  char** copy_each(const std::vector<std::string>& texts);
  /// An array of the pointers, which the caller then owns as it does the array.
  template <class Element, class AnyDeleter>
  Element** hand_over(std::vector<std::unique_ptr<Element, AnyDeleter>>& owned) {
    auto* array = static_cast<Element**>(allocate(owned.size() * sizeof(Element*)));
    for (std::size_t i = 0; i < owned.size(); ++i) array[i] = owned[i].release();
    return array;
  }

 private:
  void* copy_bytes(std::span<const std::byte> bytes);
};

}  // namespace roost::capi
