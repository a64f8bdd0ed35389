#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "backends/gpu/kernel.h"

namespace roost::gpu {

class Platform;

struct CompileJob {
  const Platform& platform;
  /// Set for a job in the background, which takes few threads, and ends early with an Error when
  /// this turns true.
  const std::atomic<bool>* cancelled = nullptr;
};

/// Stands for all that a binary depends on, apart from its generated source.
std::string toolchain_digest(const Platform& platform);

/// Gives each its binary, and drops its source. Those that are not loaded come from the disk cache,
/// or else compile in parallel.
KernelSet load_kernels(KernelSet kernels, const CompileJob& job);

/// The kernels that one device has loaded, which plans share by key. Thread-safe.
class KernelStore {
 public:
  /// Null if it is not loaded.
  BinaryPtr find(const std::string& key);
  /// Gives the binary to use, which is another thread's if that was quicker.
  BinaryPtr add(const std::string& key, BinaryPtr binary);
  /// If more than `most` are held by no one, hands over the least recently used until half as many
  /// are left. Unloading may have to wait for the device, so it is done seldom and for many.
  std::vector<BinaryPtr> take_surplus(std::size_t most);

  /// The device says once that it has no kernel for some step.
  std::once_flag warning;

 private:
  struct Entry {
    BinaryPtr binary;
    std::uint64_t used_at = 0;
  };
  using Entries = std::map<std::string, Entry>;

  std::mutex mutex_;
  Entries entries_;
  std::uint64_t clock_ = 0;
};

}  // namespace roost::gpu
