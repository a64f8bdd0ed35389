#include "runtime/ops/op_programs.h"

#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "graph/build.h"
#include "tensor/device_state.h"
#include "tensor/fail.h"
#include "tensor/heap_errors.h"
#include "tensor/tensor_state.h"

namespace roost::ops {
namespace {

constexpr std::size_t kMostPrograms = 256;

struct Key {
  Signature signature;
  const DeviceState* device = nullptr;
  /// Tells whether optional inputs are there.
  std::size_t input_count = 0;

  bool operator==(const Key&) const = default;
};

struct KeyHash {
  std::size_t operator()(const Key& key) const {
    std::size_t hash = std::hash<std::string_view>()(key.signature.name);
    for (const std::int64_t attribute : key.signature.attributes) {
      hash = hash * 31 + static_cast<std::size_t>(attribute);
    }
    return hash;
  }
};

/// Drops the program that was used longest ago.
class ProgramCache {
 public:
  std::shared_ptr<Program> find(const Key& key) {
    const std::lock_guard lock(mutex_);
    const auto found = entries_.find(key);
    if (found == entries_.end()) return nullptr;
    found->second.used_at = ++clock_;
    return found->second.program;
  }

  /// Returns the program that is kept, which is another if a second thread came first.
  std::shared_ptr<Program> insert(const Key& key, const std::shared_ptr<Program>& program) {
    // Declared first so that it dies outside the lock: a program's end may wait for the device.
    std::shared_ptr<Program> evicted;
    const std::lock_guard lock(mutex_);
    if (entries_.size() >= kMostPrograms) {
      const auto oldest = std::min_element(
          entries_.begin(), entries_.end(),
          [](const auto& a, const auto& b) { return a.second.used_at < b.second.used_at; });
      evicted = std::move(oldest->second.program);
      entries_.erase(oldest);
    }
    return entries_.try_emplace(key, Entry{program, ++clock_}).first->second.program;
  }

 private:
  struct Entry {
    std::shared_ptr<Program> program;
    std::uint64_t used_at = 0;
  };

  std::mutex mutex_;
  std::unordered_map<Key, Entry, KeyHash> entries_;
  std::uint64_t clock_ = 0;
};

ProgramCache& programs() {
  // Never destroyed, as the driver may be gone by then.
  static auto* const cache = new ProgramCache;
  return *cache;
}

DeviceState& device_for(std::string_view op, std::span<const Tensor> inputs) {
  DeviceState* chosen = &inputs.front().state().buffer->device();
  for (const Tensor& input : inputs) {
    if (input.dtype() == DType::string) fail("{}: no op computes on strings", op);
    DeviceState& device = input.state().buffer->device();
    if (device.is_host() || &device == chosen) continue;
    if (!chosen->is_host()) {
      fail("{}: operands are on both {} and {}", op, chosen->name(), device.name());
    }
    chosen = &device;
  }
  return *chosen;
}

}  // namespace

Call::Call(const Signature& signature, std::span<const Tensor> inputs)
    : signature_(signature),
      inputs_(inputs),
      device_(&device_for(signature.name, inputs)),
      program_(programs().find({signature, device_, inputs.size()})) {}

void Call::make_program(Tracer tracer) {
  std::vector<ProgramInput> inputs(inputs_.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) inputs[i].name = fmt::format("operand {}", i + 1);
  program_ =
      programs().insert({signature_, device_, inputs_.size()},
                        std::make_shared<Program>(Device(device_->shared_from_this()),
                                                  ProgramOptions{.precision = signature_.precision},
                                                  std::move(inputs), std::move(tracer)));
}

std::vector<Tensor> Call::run(std::optional<Stream> stream) const {
  try {
    return program_->run(inputs_, stream);
  } catch (const Error& error) {
    fail("{}: {}", signature_.name, error.what());
  } catch (const std::exception&) {
    rethrow_heap_errors();
  }
}

}  // namespace roost::ops
