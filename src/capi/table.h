// What the slots of slots.def name.
#pragma once

#include <cstdint>
#include <memory>

#include "capi/boundary.h"
#include "capi/io_binding.h"
#include "capi/providers.h"
#include "capi/strings.h"
#include "capi/tensors.h"

namespace roost::capi {

/// The newest release of onnxruntime that this stands in for.
inline constexpr std::uint32_t kApiVersion = 32;
inline constexpr const char* kVersion = "1.32.0";

using Function = void (*)();

/// OrtApi, for every version up to kApiVersion.
const Function* table();

const char* build_info();

/// For the tables of the compile API and its like, which some bindings read as they start.
const Function* missing_table();

template <class Handle>
std::unique_ptr<Handle> create() {
  return std::make_unique<Handle>();
}

/// OrtArenaCfg. It holds nothing, as Roost has its own pool.
struct ArenaOptions {
  static std::unique_ptr<ArenaOptions> from_sizes(std::size_t, int, int, int) {
    return create<ArenaOptions>();
  }
  static std::unique_ptr<ArenaOptions> from_keys(const void*, const void*, std::size_t) {
    return create<ArenaOptions>();
  }
};

inline Allocator* shared_allocator(const Env& /*env*/, const MemoryInfo& place) {
  return Allocator::of(place);
}

/// As in the Python drop-in, it is not loaded, and a model that uses its ops is refused.
inline void* skip_custom_ops(SessionOptions& /*options*/, const char* /*path*/) { return nullptr; }

}  // namespace roost::capi
