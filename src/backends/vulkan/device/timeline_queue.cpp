#include "backends/vulkan/device/timeline_queue.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

constexpr std::size_t kLargestStagedPiece = 8U << 20U;

class TimelineEvent final : public Event {
 public:
  TimelineEvent(Timeline& timeline, Position position) : Event(position), timeline_(timeline) {}

  bool done() const override { return timeline_.reached(position().index); }
  void wait() const override { timeline_.wait(position().index); }

 private:
  Timeline& timeline_;
};

RowCopy one_row(std::size_t bytes) { return {.rows = 1, .width = bytes}; }

}  // namespace

TimelineQueue::TimelineQueue(const Resources& resources)
    : timeline_(resources.timeline),
      tensors_(resources.tensors),
      mapped_(resources.mapped),
      counters_(resources.counters),
      staging_(resources.mapped) {}

void TimelineQueue::wait_for(const EventPtr& event) {
  if (event != nullptr && event->position().queue != id()) event->wait();
}

EventPtr TimelineQueue::record() {
  return std::make_shared<TimelineEvent>(timeline_, Event::Position{id(), timeline_.end()});
}

std::int64_t TimelineQueue::crossing(std::size_t bytes) const {
  return &tensors_ == &mapped_ ? 0 : static_cast<std::int64_t>(bytes);
}

void TimelineQueue::with_staging(std::size_t bytes, const std::function<void(std::byte*)>& use) {
  std::optional<PoolBlock> block =
      staging_.take(std::bit_ceil(bytes), host_device().state().queue());
  if (!block) fail("out of memory: {} bytes are needed to stage a transfer", bytes);
  const auto give_back = [&] {
    block->work.add(record());
    staging_.give_back(std::move(*block));
  };
  try {
    use(block->data);
  } catch (...) {
    give_back();
    throw;
  }
  give_back();
}

void TimelineQueue::copy_between(const Location& to, const Location& from, const RowCopy& rows) {
  std::vector<VkBufferCopy> regions(rows.rows);
  for (std::size_t row = 0; row < rows.rows; ++row) {
    regions[row] = {from.offset + row * rows.from_pitch, to.offset + row * rows.to_pitch,
                    rows.width};
  }
  timeline_.add([&](VkCommandBuffer commands) {
    vk().vkCmdCopyBuffer(commands, from.buffer, to.buffer, regions.size(), regions.data());
  });
}

void TimelineQueue::upload_padded(std::byte* to, const std::byte* host, std::size_t bytes,
                                  std::size_t padding) {
  if (bytes == 0) return;
  counters_.bytes_to_device += crossing(bytes - padding);
  const Location start = tensors_.locate(to);
  if (bytes <= kLargestInlineWrite && (bytes | start.offset) % 4 == 0) {
    timeline_.add([&](VkCommandBuffer commands) { write_inline(commands, start, {host, bytes}); });
    return;
  }
  for (std::size_t done = 0; done < bytes; done += kLargestStagedPiece) {
    const std::size_t piece = std::min(bytes - done, kLargestStagedPiece);
    with_staging(piece, [&](std::byte* staged) {
      std::memcpy(staged, host + done, piece);
      copy_between(tensors_.locate(to + done), mapped_.locate(staged), one_row(piece));
      timeline_.submit();
    });
  }
}

void TimelineQueue::download(std::byte* host, const std::byte* from, std::size_t bytes) {
  counters_.bytes_to_host += crossing(bytes);
  for (std::size_t done = 0; done < bytes; done += kLargestStagedPiece) {
    const std::size_t piece = std::min(bytes - done, kLargestStagedPiece);
    with_staging(piece, [&](std::byte* staged) {
      copy_between(mapped_.locate(staged), tensors_.locate(from + done), one_row(piece));
      timeline_.wait(timeline_.submit());
      std::memcpy(host + done, staged, piece);
    });
  }
}

void TimelineQueue::copy(std::byte* to, const std::byte* from, std::size_t bytes) {
  copy_rows({.to = to, .from = from, .rows = 1, .width = bytes});
}

void TimelineQueue::copy_rows(const RowCopy& rows) {
  const std::size_t bytes = rows.rows * rows.width;
  if (bytes == 0) return;
  counters_.bytes_copied += static_cast<std::int64_t>(bytes);
  copy_between(tensors_.locate(rows.to), tensors_.locate(rows.from), rows);
  if (bytes > kLargestInlineWrite) timeline_.submit();
}

}  // namespace roost::vulkan
