#pragma once

#include <cstddef>
#include <memory>

namespace roost {

/// Uninitialised, aligned to 256 bytes, and freed by std::free. Null if there is not enough.
std::byte* try_allocate_host(std::size_t bytes);

/// Host memory, and what keeps it alive.
using HostBytes = std::shared_ptr<std::byte>;
/// Raises an Error if there is not enough.
HostBytes allocate_host_bytes(std::size_t bytes);

}  // namespace roost
