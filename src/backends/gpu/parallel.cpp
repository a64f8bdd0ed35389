#include "backends/gpu/parallel.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <vector>

#include "tensor/cpu_count.h"

namespace roost::gpu {

void in_parallel(std::size_t count, int threads, const std::function<void(std::size_t)>& work) {
  if (count == 0) return;
  std::atomic<std::size_t> next = 0;
  const auto take_turns = [&] {
    for (std::size_t i = next++; i < count; i = next++) work(i);
  };
  const std::size_t wanted =
      std::min<std::size_t>(count, threads > 0 ? threads : usable_cpu_count());
  std::vector<std::future<void>> workers;
  for (std::size_t i = 1; i < wanted; ++i) {
    workers.push_back(std::async(std::launch::async, take_turns));
  }
  take_turns();
  for (std::future<void>& worker : workers) worker.get();
}

}  // namespace roost::gpu
