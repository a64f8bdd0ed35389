#include "backends/vulkan/device/timeline.h"

#include <chrono>
#include <limits>
#include <thread>
#include <utility>
#include <vector>

#include "roost/error.h"

namespace roost::vulkan {
namespace {

constexpr int kLongestBatch = 64;
/// A host that runs further ahead than this waits.
constexpr Timeline::Point kMostInFlight = 64;
/// Waking from a driver's wait takes as long as a small model runs.
constexpr std::chrono::milliseconds kLongestSpin(3);

}  // namespace

Timeline::Timeline(const Adapter& adapter, VkDevice device)
    : device_(device), spins_(!adapter.is_software()), pool_(adapter, device) {
  vk().vkGetDeviceQueue(device, adapter.queue_family, 0, &queue_);
  const VkSemaphoreTypeCreateInfo type = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                          .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  const VkSemaphoreCreateInfo info = {VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, &type};
  vk().vkCreateSemaphore.checked(device, &info, nullptr, &semaphore_);
}

void Timeline::refuse_if_broken() const {
  refuse_if_inherited();
  check(broken_by_, "an earlier submission");
}

VkCommandBuffer Timeline::free_commands() {
  if (spent_.empty() || !has_passed(spent_.front().free_at)) return pool_.allocate();
  VkCommandBuffer commands = spent_.front().commands;
  spent_.pop_front();
  return commands;
}

void Timeline::add(const std::function<void(VkCommandBuffer)>& write) {
  refuse_if_broken();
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
  refuse_if_broken();
  const std::lock_guard lock(mutex_);
  return submit_locked(recorded);
}

Timeline::Point Timeline::submit_locked(VkCommandBuffer recorded) {
  refuse_if_broken();  // Perhaps while this thread waited for the lock.
  if (submitted_ > kMostInFlight) wait(submitted_ - kMostInFlight);
  std::vector<VkCommandBuffer> list;
  VkCommandBuffer batch = std::exchange(batch_, VK_NULL_HANDLE);
  if (batch != VK_NULL_HANDLE) list.push_back(batch);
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
  VkResult result = batch != VK_NULL_HANDLE ? vk().vkEndCommandBuffer(batch) : VK_SUCCESS;
  if (result == VK_SUCCESS) result = vk().vkQueueSubmit(queue_, 1, &info, VK_NULL_HANDLE);
  if (batch != VK_NULL_HANDLE) broken_by_ = result;
  check(result, "submitting work");
  submitted_ = point;
  if (batch != VK_NULL_HANDLE) spent_.push_back({batch, point});
  return point;
}

Timeline::Point Timeline::end() {
  refuse_if_inherited();
  const std::lock_guard lock(mutex_);
  return submitted_ + (batch_ != VK_NULL_HANDLE || broken_by_ != VK_SUCCESS ? 1 : 0);
}

bool Timeline::has_passed(Point point) {
  if (point <= passed_) return true;
  Point now = 0;
  vk().vkGetSemaphoreCounterValue.checked(device_, semaphore_, &now);
  passed_ = now;  // A race may set it back, which only costs another question.
  return point <= now;
}

bool Timeline::reached(Point point) {
  try {
    if (point > submitted_) submit();
    return has_passed(point);
  } catch (const Error&) {
    return true;
  }
}

void Timeline::wait(Point point) {
  if (point > submitted_) submit();
  if (has_passed(point)) return;
  const auto patience = std::chrono::steady_clock::now() + kLongestSpin;
  while (spins_ && std::chrono::steady_clock::now() < patience) {
    if (has_passed(point)) return;
    std::this_thread::yield();
  }
  const VkSemaphoreWaitInfo info = {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                    .semaphoreCount = 1,
                                    .pSemaphores = &semaphore_,
                                    .pValues = &point};
  // A driver may round even the longest timeout down.
  VkResult result = VK_TIMEOUT;
  while (result == VK_TIMEOUT) {
    result = vk().vkWaitSemaphores(device_, &info, std::numeric_limits<std::uint64_t>::max());
  }
  check(result, "waiting for the device");
}

void Timeline::drain() {
  const std::lock_guard lock(mutex_);
  if (vk().vkQueueWaitIdle.function(queue_) == VK_SUCCESS) passed_ = submitted_.load();
}

}  // namespace roost::vulkan
