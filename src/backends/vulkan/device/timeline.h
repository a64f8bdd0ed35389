#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <mutex>

#include "backends/vulkan/device/commands.h"

namespace roost::vulkan {

/// The device's one queue. Work runs in order, and each submission raises a timeline semaphore by
/// one, so a point in the work is a number. Thread-safe, and never destroyed.
class Timeline {
 public:
  using Point = std::uint64_t;

  Timeline(const Adapter& adapter, VkDevice device);

  /// Adds commands to a batch, which goes with the next submission, or when it is asked about.
  void add(const std::function<void(VkCommandBuffer)>& write);
  /// Submits the batch, and then `recorded` if there is one.
  Point submit(VkCommandBuffer recorded = VK_NULL_HANDLE);
  /// The end of all that was added or submitted.
  Point end();

  /// Destructors ask this, so it never raises. On a lost device nothing is left to wait for, and
  /// `wait` reports the cause.
  bool reached(Point point);
  void wait(Point point);
  /// Waits for all that was submitted, while the process exits and no other call can reach the
  /// driver.
  void drain();

 private:
  struct Spent {
    VkCommandBuffer commands;
    Point free_at;
  };

  Point submit_locked(VkCommandBuffer recorded);
  VkCommandBuffer free_commands();
  bool has_passed(Point point);
  void refuse_if_broken() const;

  VkDevice device_;
  bool spins_;
  VkQueue queue_ = VK_NULL_HANDLE;
  VkSemaphore semaphore_ = VK_NULL_HANDLE;
  std::atomic<Point> submitted_ = 0;
  std::atomic<Point> passed_ = 0;
  /// What a submission gave that dropped a batch. Later work would read what that never wrote.
  std::atomic<VkResult> broken_by_ = VK_SUCCESS;

  std::mutex mutex_;
  CommandPool pool_;
  VkCommandBuffer batch_ = VK_NULL_HANDLE;
  int batched_ = 0;
  std::deque<Spent> spent_;
};

}  // namespace roost::vulkan
