#include "backends/cuda/device/gpu.h"

#include <pthread.h>

#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "backends/cuda/device/driver.h"
#include "backends/cuda/device/stream_queue.h"
#include "tensor/fail.h"

namespace roost::cuda {
namespace {

/// Beyond this many, queues that no one holds and whose work is done are dropped.
constexpr std::size_t kMostIdleQueues = 32;

std::atomic<bool> inherited = false;

// A child has none of the driver's threads, and would get puzzling errors from it, or hang.
void refuse_after_fork() {
  if (!inherited) return;
  fail(
      "CUDA was started before this process was forked, and cannot be used in the child; fork "
      "before using a GPU, or start the process with \"spawn\"");
}

/// It sets a thread's variable, and fails only while the driver shuts down.
int exchange_capture_mode(int mode) {
  auto exchanged = static_cast<CUstreamCaptureMode>(mode);
  driver().cuThreadExchangeStreamCaptureMode(&exchanged);
  return exchanged;
}

int attribute(CUdevice device, CUdevice_attribute which) {
  int value = 0;
  ROOST_CUDA(cuDeviceGetAttribute, &value, which, device);
  return value;
}

// Never destroyed: tensors in other static objects may outlive any destructor of ours.
struct OpenGpus {
  std::mutex mutex;
  std::map<int, std::shared_ptr<Gpu>> gpus;
  std::optional<GpuModel> held_to;
};

OpenGpus& open_gpus() {
  static auto* const opened = new OpenGpus;
  return *opened;
}

GpuModel model_of(CUdevice device) {
  const GpuModel real = cuda::model_of(
      {.architecture = 10 * attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                       attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
       .cores = attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
       // A GPU on which no block can opt in to more says 0 to the second.
       .shared_bytes =
           std::max(attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK),
                    attribute(device, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)),
       .cache_bytes = attribute(device, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)});
  const std::optional<GpuModel>& lesser = open_gpus().held_to;
  return lesser ? held_to(real, *lesser) : real;
}

std::size_t total_memory(CUdevice device) {
  std::size_t bytes = 0;
  ROOST_CUDA(cuDeviceTotalMem, &bytes, device);
  return bytes;
}

/// It is never released, so nothing of ours calls the driver while the process ends.
CUcontext primary_context(CUdevice device) {
  CUcontext context = nullptr;
  ROOST_CUDA(cuDevicePrimaryCtxRetain, &context, device);
  return context;
}

/// Unlike its handle, a stream's id is never reused.
std::uint64_t stream_id(CUstream stream) {
  unsigned long long id = 0;  // NOLINT(google-runtime-int)
  ROOST_CUDA(cuStreamGetId, stream, &id);
  return id;
}

class OpenGpu final : public Gpu {
 public:
  OpenGpu(int ordinal, CUdevice device)
      : Gpu({.name = fmt::format("cuda:{}", ordinal), .total_memory = cuda::total_memory(device)},
            model_of(device), primary_context(device)),
        ordinal_(ordinal),
        resources_(*this),
        main_queue_(OpenGpu::make_queue()),
        upload_queue_(OpenGpu::make_queue()) {}

  Queue& queue() override { return *main_queue_; }
  Queue& upload_queue() override { return *upload_queue_; }

  std::shared_ptr<Queue> make_queue() override {
    const ContextScope scope(*this);
    auto queue = std::make_shared<StreamQueue>(resources_);
    const std::lock_guard lock(mutex_);
    remember(stream_id(static_cast<CUstream>(queue->handle())), queue);
    return queue;
  }

  std::shared_ptr<Queue> queue_for(Stream stream) override {
    auto* handle = static_cast<CUstream>(stream.handle);
    // The per-thread handle means another stream on each thread that touches the queue. The legacy
    // stream is ordered with all of them.
    if (handle == nullptr || handle == CU_STREAM_PER_THREAD) handle = CU_STREAM_LEGACY;
    const ContextScope scope(*this);
    refuse_if_capturing(handle);
    const std::uint64_t id = stream_id(handle);
    const std::lock_guard lock(mutex_);
    if (const auto known = queues_.find(id); known != queues_.end()) return known->second;

    CUcontext owner = nullptr;
    ROOST_CUDA(cuStreamGetCtx, handle, &owner);
    if (owner != context()) fail("the stream does not belong to {}'s primary context", name());
    auto queue = std::make_shared<StreamQueue>(resources_, handle);
    remember(id, queue);
    return queue;
  }

  void wait_until_idle() override {
    std::vector<EventPtr> ends;
    {
      const std::lock_guard lock(mutex_);
      for (const auto& entry : queues_) ends.push_back(entry.second->last_recorded());
    }
    for (const EventPtr& end : ends) {
      if (end != nullptr) end->wait();
    }
  }

  void check_reachable(std::span<const std::byte> memory) override {
    const ContextScope scope(*this);
    if (!reaches(&memory.front()) || !reaches(&memory.back())) {
      fail("the {} bytes at {} are not memory of {}", memory.size(),
           static_cast<const void*>(memory.data()), name());
    }
  }

 private:
  std::byte* acquire(std::size_t bytes) override {
    const ContextScope scope(*this);
    CUdeviceptr address = 0;
    const CUresult result = driver().cuMemAlloc(&address, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    check(result, "cuMemAlloc");
    return reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
  }

  void release(std::byte* data) override {
    const ContextScope scope(*this);
    ROOST_CUDA(cuMemFree, reinterpret_cast<CUdeviceptr>(data));
  }

  Fault* allocate_shared_words(std::size_t count) override {
    return reinterpret_cast<Fault*>(resources_.pinned.permanent(count * sizeof(Fault)));
  }

  void remember(std::uint64_t id, std::shared_ptr<StreamQueue> queue) {
    if (queues_.size() >= kMostIdleQueues) {
      std::erase_if(queues_, [](const auto& entry) {
        if (entry.second.use_count() != 1) return false;
        const EventPtr last = entry.second->last_recorded();
        return last == nullptr || last->done();
      });
    }
    queues_.emplace(id, std::move(queue));
  }

  /// Page-locked and managed memory count, as kernels can read them.
  bool reaches(const std::byte* address) const {
    unsigned int type = 0;
    unsigned int managed = 0;
    int ordinal = -1;
    std::array attributes = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                             CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
    std::array<void*, 3> values = {&type, &managed, &ordinal};
    ROOST_CUDA(cuPointerGetAttributes, attributes.size(), attributes.data(), values.data(),
               reinterpret_cast<CUdeviceptr>(address));
    return managed != 0 || type == CU_MEMORYTYPE_HOST ||
           (type == CU_MEMORYTYPE_DEVICE && ordinal == ordinal_);
  }

  int ordinal_;
  QueueResources resources_;
  std::mutex mutex_;
  /// Roost's and the callers', by stream id.
  std::unordered_map<std::uint64_t, std::shared_ptr<StreamQueue>> queues_;
  std::shared_ptr<Queue> main_queue_;
  std::shared_ptr<Queue> upload_queue_;
};

}  // namespace

ContextScope::ContextScope(const Gpu& gpu) {
  refuse_after_fork();
  CUcontext current = nullptr;
  ROOST_CUDA(cuCtxGetCurrent, &current);
  if (current != gpu.context()) {
    ROOST_CUDA(cuCtxPushCurrent, gpu.context());
    pushed_ = true;
  }
  // In the default mode, such a call would fail and spoil the other library's capture.
  capture_mode_ = exchange_capture_mode(CU_STREAM_CAPTURE_MODE_RELAXED);
}

ContextScope::~ContextScope() {
  if (capture_mode_ != CU_STREAM_CAPTURE_MODE_RELAXED) exchange_capture_mode(capture_mode_);
  // Popping what was pushed fails only while the driver shuts down.
  CUcontext popped = nullptr;
  if (pushed_) driver().cuCtxPopCurrent(&popped);
}

int gpu_count() {
  refuse_after_fork();
  int count = 0;
  ROOST_CUDA(cuDeviceGetCount, &count);
  [[maybe_unused]] static const int kHandler =
      pthread_atfork(nullptr, nullptr, [] { inherited = true; });
  return count;
}

std::shared_ptr<Gpu> open_gpu(int ordinal) {
  OpenGpus* const opened = &open_gpus();
  refuse_after_fork();
  const std::lock_guard lock(opened->mutex);
  if (const auto found = opened->gpus.find(ordinal); found != opened->gpus.end()) {
    return found->second;
  }
  if (const int count = gpu_count(); ordinal < 0 || ordinal >= count) {
    fail("there is no cuda:{}: the driver sees {} GPU{}", ordinal, count, count == 1 ? "" : "s");
  }
  CUdevice device = 0;
  ROOST_CUDA(cuDeviceGet, &device, ordinal);
  return opened->gpus[ordinal] = std::make_shared<OpenGpu>(ordinal, device);
}

void hold_gpus_to(std::string_view architecture) {
  const std::lock_guard lock(open_gpus().mutex);
  if (!open_gpus().gpus.empty()) fail("a GPU is open already");
  open_gpus().held_to = model_named(architecture);
}

}  // namespace roost::cuda
