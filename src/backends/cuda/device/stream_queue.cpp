#include "backends/cuda/device/stream_queue.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <optional>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

#include "backends/cuda/device/workspace.h"
#include "tensor/cpu_count.h"
#include "tensor/fail.h"
#include "tensor/threads/thread_pool.h"

namespace roost::cuda {
namespace {

/// The driver puts a pageable upload this small into the stream's own commands, with no wait.
constexpr std::size_t kInlineUploadBytes = 4096;
constexpr std::size_t kPieceBytes = PinnedMemory::kSlotBytes;
constexpr int kParts = 4;
constexpr std::size_t kPartBytes = kPieceBytes / kParts;
constexpr int kMostStagingThreads = 6;
constexpr std::size_t kBatchPieces = 16;
constexpr std::size_t kBatchBytes = kBatchPieces * kPieceBytes;

CUdeviceptr device_address(const std::byte* data) { return reinterpret_cast<CUdeviceptr>(data); }

/// A copy to aligned memory that only the GPU will read. Plain stores would first fetch each line.
void stream_bytes(std::byte* to, const std::byte* from, std::size_t bytes) {
  std::size_t done = 0;
#ifdef __SSE2__
  constexpr std::size_t kLine = 64;
  for (; done + kLine <= bytes; done += kLine) {
    const auto* source = reinterpret_cast<const __m128i*>(from + done);
    auto* target = reinterpret_cast<__m128i*>(to + done);
    for (int i = 0; i < 4; ++i) _mm_stream_si128(target + i, _mm_loadu_si128(source + i));
  }
  _mm_sfence();
#endif
  std::memcpy(to + done, from + done, bytes - done);
}

/// One core copies at a fraction of the speed of the bus, so a full piece is shared among a few.
void copy_piece(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes < kPieceBytes) {
    std::memcpy(to, from, bytes);
    return;
  }
  static const int threads = std::min(kParts, usable_cpu_count());
  parallel_for(threads, kParts, [&](std::int64_t part) {
    std::memcpy(to + part * kPartBytes, from + part * kPartBytes, kPartBytes);
  });
}

}  // namespace

void refuse_if_capturing(CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  ROOST_CUDA(cuStreamIsCapturing, stream, &status);
  if (status != CU_STREAM_CAPTURE_STATUS_NONE) {
    fail("the stream is being captured into a CUDA graph, which Roost's work cannot join");
  }
}

StreamQueue::StreamQueue(QueueResources& resources) : resources_(resources), owned_(true) {
  const ContextScope scope(resources_.gpu);
  ROOST_CUDA(cuStreamCreate, &stream_, CU_STREAM_NON_BLOCKING);
}

StreamQueue::StreamQueue(QueueResources& resources, CUstream stream)
    : resources_(resources), stream_(stream), owned_(false) {}

StreamQueue::~StreamQueue() {
  // It can fail only on a lost device, and then the stream is gone anyway.
  if (owned_) driver().cuStreamDestroy(stream_);
  if (workspace_ != 0) destroy_on(resources_.gpu, [&] { ROOST_CUDA(cuMemFree, workspace_); });
}

std::byte* StreamQueue::workspace() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto address = [&] { return reinterpret_cast<std::byte*>(workspace_); };
  std::call_once(allocated_, [&] {
    const ContextScope scope(resources_.gpu);
    const std::vector<std::byte> zeros(Workspace::kCounters * sizeof(std::uint32_t));
    if (workspace_ == 0) ROOST_CUDA(cuMemAlloc, &workspace_, zeros.size() + Workspace::kPartBytes);
    upload(address(), zeros.data(), zeros.size());
  });
  return address();
}

void StreamQueue::wait_for(const EventPtr& event) {
  // An event remembers that it is done, so an input that serves many runs is asked about once.
  if (event == nullptr || event->position().queue == id() || event->done()) return;
  const ContextScope scope(resources_.gpu);
  EventPool::make_wait(stream_, *event);
}

EventPtr StreamQueue::record() {
  const ContextScope scope(resources_.gpu);
  if (!owned_) refuse_if_capturing(stream_);
  const std::lock_guard lock(mutex_);
  last_recorded_ = resources_.events.record(stream_, {.queue = id(), .index = ++recorded_count_});
  return last_recorded_;
}

EventPtr StreamQueue::last_recorded() const {
  const std::lock_guard lock(mutex_);
  return last_recorded_;
}

void StreamQueue::upload_padded(std::byte* to, const std::byte* host, std::size_t bytes,
                                std::size_t padding) {
  if (bytes == 0) return;
  const ContextScope scope(resources_.gpu);
  if (bytes <= kInlineUploadBytes) {
    // The caller's memory may be page-locked, and the driver would read that after we return.
    std::array<std::byte, kInlineUploadBytes> pageable;
    std::memcpy(pageable.data(), host, bytes);
    ROOST_CUDA(cuMemcpyHtoDAsync, device_address(to), pageable.data(), bytes, stream_);
  } else {
    for (std::size_t done = 0; done < bytes; done += kBatchBytes) {
      stage(to + done, {host + done, std::min(kBatchBytes, bytes - done)});
    }
  }
  resources_.gpu.counters().bytes_to_device += static_cast<std::int64_t>(bytes - padding);
}

// Threads fill the pieces in order, and whichever completes one queues it. So the bus starts with
// the first piece, and the threads are woken once.
void StreamQueue::stage(std::byte* to, std::span<const std::byte> host) {
  const auto count = [&](std::size_t unit) { return (host.size() + unit - 1) / unit; };
  std::array<std::optional<PinnedMemory::Slot>, kBatchPieces> slots;
  std::array<std::atomic<std::size_t>, kBatchPieces> filled = {};
  for (std::size_t i = 0; i < count(kPieceBytes); ++i) slots[i].emplace(resources_.pinned);
  std::atomic<std::size_t> next = 0;
  const auto work = [&](std::int64_t /*thread*/) {
    const ContextScope scope(resources_.gpu);
    for (std::size_t at = 0; (at = next.fetch_add(kPartBytes)) < host.size();) {
      const std::size_t piece = at / kPieceBytes;
      const std::size_t start = piece * kPieceBytes;
      const std::size_t size = std::min(kPieceBytes, host.size() - start);
      const std::size_t part = std::min(kPartBytes, host.size() - at);
      stream_bytes(slots[piece]->data() + (at - start), &host[at], part);
      if (filled[piece].fetch_add(part) + part < size) continue;
      queue_copy(to + start, slots[piece]->data(), size);
      slots[piece]->busy_until(record());
    }
  };
  static const std::size_t most = std::min(kMostStagingThreads, usable_cpu_count());
  const auto threads = static_cast<int>(std::min(count(kPieceBytes), most));
  parallel_for(threads, threads, work);
}

void StreamQueue::download(std::byte* host, const std::byte* from, std::size_t bytes) {
  const ContextScope scope(resources_.gpu);
  // One piece crosses the bus while the host copies the one before it out of staging.
  std::array<std::optional<PinnedMemory::Slot>, 2> slots;
  const auto slot_for = [&](std::size_t start) -> auto& { return slots[start / kPieceBytes % 2]; };
  const auto request = [&](std::size_t start) {
    if (start >= bytes) return;
    auto& slot = slot_for(start);
    if (!slot) slot.emplace(resources_.pinned);
    queue_copy(slot->data(), from + start, std::min(kPieceBytes, bytes - start));
    slot->busy_until(record());
  };

  request(0);
  for (std::size_t start = 0; start < bytes; start += kPieceBytes) {
    request(start + kPieceBytes);
    const auto& slot = slot_for(start);
    slot->wait();
    copy_piece(host + start, slot->data(), std::min(kPieceBytes, bytes - start));
  }
  resources_.gpu.counters().bytes_to_host += static_cast<std::int64_t>(bytes);
}

HostBytes StreamQueue::fetch(const std::byte* from, std::size_t bytes) {
  HostBytes result = resources_.pinned.for_result(bytes, *this);
  if (result == nullptr) return Queue::fetch(from, bytes);
  const ContextScope scope(resources_.gpu);
  queue_copy(result.get(), from, bytes);
  ROOST_CUDA(cuStreamSynchronize, stream_);
  resources_.gpu.counters().bytes_to_host += static_cast<std::int64_t>(bytes);
  return result;
}

void StreamQueue::copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  if (bytes == 0) return;
  const ContextScope scope(resources_.gpu);
  queue_copy(to, from, bytes);
  resources_.gpu.counters().bytes_copied += static_cast<std::int64_t>(bytes);
}

void StreamQueue::copy_rows(const RowCopy& rows) {
  constexpr std::size_t kLargestPitch = std::numeric_limits<std::int32_t>::max();
  if (std::max(rows.to_pitch, rows.from_pitch) > kLargestPitch) return Queue::copy_rows(rows);
  const CUDA_MEMCPY2D copy = {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
                              .srcDevice = device_address(rows.from),
                              .srcPitch = rows.from_pitch,
                              .dstMemoryType = CU_MEMORYTYPE_DEVICE,
                              .dstDevice = device_address(rows.to),
                              .dstPitch = rows.to_pitch,
                              .WidthInBytes = rows.width,
                              .Height = rows.rows};
  const ContextScope scope(resources_.gpu);
  // The driver may refuse pitches that it did not choose itself.
  const CUresult result = driver().cuMemcpy2DAsync(&copy, stream_);
  if (result == CUDA_ERROR_INVALID_VALUE) return Queue::copy_rows(rows);
  check(result, "cuMemcpy2DAsync");
  resources_.gpu.counters().bytes_copied += static_cast<std::int64_t>(rows.rows * rows.width);
}

void StreamQueue::queue_copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  ROOST_CUDA(cuMemcpyAsync, device_address(to), device_address(from), bytes, stream_);
}

}  // namespace roost::cuda
