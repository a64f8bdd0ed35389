#pragma once

#include <algorithm>
#include <cstddef>
#include <cstring>
#include <span>

#include "backends/cpu/block.h"
#include "tensor/threads/thread_pool.h"

namespace roost::cpu {

/// One thread cannot use all of the memory's bandwidth.
inline void copy_in_parallel(int threads, std::span<const std::byte> from, std::byte* to) {
  constexpr std::int64_t kTaskBytes = 64 << 10;
  parallel_for(threads, divide_up(std::ssize(from), kTaskBytes), [&](std::int64_t task) {
    const std::int64_t first = task * kTaskBytes;
    std::memcpy(to + first, from.data() + first, std::min(kTaskBytes, std::ssize(from) - first));
  });
}

}  // namespace roost::cpu
