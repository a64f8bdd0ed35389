#include "backends/vulkan/execution/hazards.h"

#include <algorithm>

#include "backends/gpu/assumptions.h"

namespace roost::vulkan {
namespace {

/// Where a run's slots lie.
struct SlotMap {
  const std::vector<Slot>& slots;
  std::span<std::byte* const> addresses;
  std::span<const std::int64_t> symbols;
  const std::vector<int>& decode_symbols;
};

// A slot that moves may lie anywhere. Of the others, only temporaries share memory. One whose size
// changes while decoding may come to reach any that lies after it.
bool overlap(int a, int b, const SlotMap& map) {
  if (a == b || map.slots[a].kind == Slot::Kind::moving ||
      map.slots[b].kind == Slot::Kind::moving) {
    return true;
  }
  if (map.slots[a].kind != Slot::Kind::temporary || map.slots[b].kind != Slot::Kind::temporary) {
    return false;
  }
  if (map.addresses[b] < map.addresses[a]) std::swap(a, b);
  const Dim bytes = map.slots[a].bytes();
  return gpu::depends_on(bytes, map.decode_symbols) ||
         map.addresses[b] - map.addresses[a] < bytes.evaluate(map.symbols) ||
         map.addresses[a] == map.addresses[b];
}

bool any_overlap(const std::vector<int>& some, const std::vector<int>& others, const SlotMap& map) {
  return std::find_first_of(some.begin(), some.end(), others.begin(), others.end(),
                            [&](int a, int b) { return overlap(a, b, map); }) != some.end();
}

}  // namespace

std::vector<bool> find_barriers(const gpu::BoundKernels& bound, const Launch& launch) {
  const SlotMap map{bound.plan.slots, launch.slots, bound.symbols, bound.plan.decode_symbols};
  std::vector<bool> barriers;
  std::vector<int> touched;
  std::vector<int> written;
  for (const gpu::LoadedKernel& kernel : bound.kernels) {
    const Step& step = bound.plan.steps[kernel.step];
    const std::vector<int> reads = step.slots_read();
    std::vector<int> writes = {step.output};
    for (const Step& append : step.appends) writes.push_back(append.output);
    barriers.push_back(any_overlap(reads, written, map) || any_overlap(writes, touched, map));
    if (barriers.back()) {
      touched.clear();
      written.clear();
    }
    touched.insert(touched.end(), reads.begin(), reads.end());
    touched.insert(touched.end(), writes.begin(), writes.end());
    written.insert(written.end(), writes.begin(), writes.end());
  }
  return barriers;
}

}  // namespace roost::vulkan
