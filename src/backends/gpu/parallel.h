#pragma once

#include <cstddef>
#include <functional>

namespace roost::gpu {

/// Calls `work` with each number below `count`, on up to `threads` threads; 0 takes every core.
void in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& work);

}  // namespace roost::gpu
