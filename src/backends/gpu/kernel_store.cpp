#include "backends/gpu/kernel_store.h"

#include <algorithm>

#include "backends/gpu/disk_cache.h"
#include "backends/gpu/kernel_headers.h"
#include "backends/gpu/parallel.h"
#include "backends/gpu/platform.h"
#include "tensor/fail.h"

namespace roost::gpu {

std::string toolchain_digest(const Platform& platform) {
  static const std::string& headers = *[] {
    std::string text;
    for (const KernelHeader& header : kernel_headers()) text += header.text;
    return new std::string(digest(text));
  }();
  return digest(headers + platform.toolchain());
}

KernelSet load_kernels(KernelSet kernels, const CompileJob& job) {
  constexpr int kBackgroundThreads = 2;
  const Platform& platform = job.platform;
  const std::string toolchain = toolchain_digest(platform);
  std::map<std::string, std::vector<LoadedKernel*>> by_key;
  for (LoadedKernel& one : kernels) {
    if (!one.kernel.source.empty()) by_key[digest(toolchain + one.kernel.source)].push_back(&one);
  }
  std::vector<const std::string*> missing;
  for (const auto& [key, alike] : by_key) {
    alike.front()->binary = platform.store().find(key);
    if (alike.front()->binary == nullptr) missing.push_back(&key);
  }
  if (!missing.empty()) platform.make_room();
  const bool in_background = job.cancelled != nullptr;
  in_parallel(missing.size(), in_background ? kBackgroundThreads : 0, [&](std::size_t i) {
    if (in_background && *job.cancelled) fail("compiling was cancelled");
    const std::string& key = *missing[i];
    LoadedKernel& first = *by_key.at(key).front();
    first.binary = platform.store().add(key, platform.compile(first.kernel, key));
    if (platform.device() == nullptr) return;
    Counters& counters = platform.device()->counters();
    ++(in_background ? counters.kernels_compiled_in_background : counters.kernels_compiled);
  });
  for (const auto& [key, alike] : by_key) {
    for (LoadedKernel* one : alike) {
      one->binary = alike.front()->binary;
      std::string().swap(one->kernel.source);
    }
  }
  return kernels;
}

BinaryPtr KernelStore::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  if (found == entries_.end()) return nullptr;
  found->second.used_at = ++clock_;
  return found->second.binary;
}

BinaryPtr KernelStore::add(const std::string& key, BinaryPtr binary) {
  const std::lock_guard lock(mutex_);
  return entries_.emplace(key, Entry{std::move(binary), ++clock_}).first->second.binary;
}

std::vector<BinaryPtr> KernelStore::take_surplus(std::size_t most) {
  const std::lock_guard lock(mutex_);
  std::vector<Entries::iterator> idle;
  for (auto entry = entries_.begin(); entry != entries_.end(); ++entry) {
    if (entry->second.binary.use_count() == 1) idle.push_back(entry);
  }
  if (idle.size() <= most) return {};
  std::sort(idle.begin(), idle.end(),
            [](auto a, auto b) { return a->second.used_at < b->second.used_at; });
  idle.resize(idle.size() - most / 2);
  std::vector<BinaryPtr> surplus;
  surplus.reserve(idle.size());
  for (const auto entry : idle) surplus.push_back(entries_.extract(entry).mapped().binary);
  return surplus;
}

}  // namespace roost::gpu
