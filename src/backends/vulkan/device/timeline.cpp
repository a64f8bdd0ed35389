#include "backends/vulkan/device/timeline.h"

#include <pthread.h>

#include <chrono>
#include <limits>
#include <thread>
#include <utility>
#include <vector>

#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

constexpr int kLongestBatch = 64;
/// A host that runs further ahead than this waits.
constexpr Timeline::Point kMostInFlight = 64;
/// Waking from a driver's wait takes as long as a small model runs.
constexpr std::chrono::milliseconds kLongestSpin(3);

std::atomic<bool> inherited = false;

// A child has none of the driver's threads, and would wait for ever.
void refuse_after_fork() {
  if (!inherited) return;
  fail(
      "Vulkan was started before this process was forked, and cannot be used in the child; fork "
      "before using a GPU, or start the process with \"spawn\"");
}

}  // namespace

Timeline::Timeline(const Adapter& adapter, VkDevice device)
    : device_(device), spins_(!adapter.is_software()), pool_(adapter, device) {
  [[maybe_unused]] static const int kHandler =
      pthread_atfork(nullptr, nullptr, [] { inherited = true; });
  vk().vkGetDeviceQueue(device, adapter.queue_family, 0, &queue_);
  const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                          .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  ROOST_VULKAN(vkCreateSemaphore, device, &info, nullptr, &semaphore_);
}

VkCommandBuffer Timeline::free_commands() {
  if (spent_.empty() || !has_passed(spent_.front().free_at)) return pool_.allocate();
  VkCommandBuffer commands = spent_.front().commands;
  spent_.pop_front();
  return commands;
}

void Timeline::add(const std::function<void(VkCommandBuffer)>& write) {
  refuse_after_fork();
  const std::lock_guard lock(mutex_);
  if (batch_ == VK_NULL_HANDLE) {
    VkCommandBuffer commands = free_commands();
    begin_commands(commands, VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT);
    batch_ = commands;
    batched_ = 0;
  }
  write(batch_);
  order_everything(batch_);
  if (++batched_ == kLongestBatch) submit_locked(VK_NULL_HANDLE);
}

Timeline::Point Timeline::submit(VkCommandBuffer recorded) {
  refuse_after_fork();
  const std::lock_guard lock(mutex_);
  return submit_locked(recorded);
}

Timeline::Point Timeline::submit_locked(VkCommandBuffer recorded) {
  if (submitted_ > kMostInFlight) wait(submitted_ - kMostInFlight);
  std::vector<VkCommandBuffer> list;
  VkCommandBuffer batch = std::exchange(batch_, VK_NULL_HANDLE);
  if (batch != VK_NULL_HANDLE) {
    ROOST_VULKAN(vkEndCommandBuffer, batch);
    list.push_back(batch);
  }
  if (recorded != VK_NULL_HANDLE) list.push_back(recorded);
  if (list.empty()) return submitted_;

  const Point point = submitted_ + 1;
  const VkTimelineSemaphoreSubmitInfo signal = {
      .sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
      .signalSemaphoreValueCount = 1,
      .pSignalSemaphoreValues = &point};
  const VkSubmitInfo info = {.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                             .pNext = &signal,
                             .commandBufferCount = static_cast<std::uint32_t>(list.size()),
                             .pCommandBuffers = list.data(),
                             .signalSemaphoreCount = 1,
                             .pSignalSemaphores = &semaphore_};
  ROOST_VULKAN(vkQueueSubmit, queue_, 1, &info, VK_NULL_HANDLE);
  if (batch != VK_NULL_HANDLE) spent_.push_back({batch, point});
  return submitted_ = point;
}

Timeline::Point Timeline::end() {
  const std::lock_guard lock(mutex_);
  return submitted_ + (batch_ != VK_NULL_HANDLE ? 1 : 0);
}

bool Timeline::has_passed(Point point) {
  if (point <= passed_) return true;
  refuse_after_fork();
  Point now = 0;
  ROOST_VULKAN(vkGetSemaphoreCounterValue, device_, semaphore_, &now);
  passed_ = now;  // A race may set it back, which only costs another question.
  return point <= now;
}

bool Timeline::reached(Point point) {
  if (point > submitted_) submit();
  return has_passed(point);
}

void Timeline::wait(Point point) {
  if (reached(point)) return;
  const auto patience = std::chrono::steady_clock::now() + kLongestSpin;
  while (spins_ && std::chrono::steady_clock::now() < patience) {
    if (has_passed(point)) return;
    std::this_thread::yield();
  }
  const VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                    .semaphoreCount = 1,
                                    .pSemaphores = &semaphore_,
                                    .pValues = &point};
  ROOST_VULKAN(vkWaitSemaphores, device_, &info, std::numeric_limits<std::uint64_t>::max());
}

}  // namespace roost::vulkan
