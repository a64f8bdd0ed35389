#include "tensor/buffer.h"

#include <algorithm>

#include "tensor/device_state.h"

namespace roost {

Buffer::Buffer(DeviceState& device, PoolBlock block, std::size_t size)
    : device_(device), block_(std::move(block)), size_(size) {}

Buffer::Buffer(DeviceState& device, std::span<std::byte> memory, std::function<void()> release)
    : device_(device),
      block_{.data = memory.data()},
      size_(memory.size()),
      release_(std::move(release)) {}

Buffer::Buffer(DeviceState& device, std::unique_ptr<Deferred> contents, std::size_t size)
    : device_(device), size_(size), deferred_(std::move(contents)), read_only_(true) {}

Buffer::~Buffer() {
  if (block_.capacity != 0)
    device_.pool().give_back(std::move(block_));
  else if (release_)
    device_.release_after(std::move(block_.work), std::move(release_));
}

void Buffer::before_read(Queue& queue) const {
  if (deferred_) return deferred_->settle().before_read(queue);
  const std::lock_guard lock(mutex_);
  // The writes of a peer that has left are among the pending work.
  if (borrowed_)
    block_.work.hold_back(queue);
  else
    queue.wait_for(written_);
  follow_peers(queue);
}

void Buffer::before_write(Queue& queue) const {
  const std::lock_guard lock(mutex_);
  block_.work.hold_back(queue);
  follow_peers(queue);
}

void Buffer::after_read(const Queue& queue, const EventPtr& event) {
  if (deferred_) return deferred_->settle().after_read(queue, event);
  const std::lock_guard lock(mutex_);
  block_.work.add(event);
  hold_back_peers(queue, event);
}

void Buffer::after_write(const Queue& queue, const EventPtr& event, StatusPtr status) {
  const std::lock_guard lock(mutex_);
  // Other threads may be at work on other parts of borrowed or growing memory.
  if (!borrowed_ && filled_ < 0) block_.work.clear();
  block_.work.add(event);
  written_ = event;
  status_ = std::move(status);
  hold_back_peers(queue, event);
}

void Buffer::wait() const {
  if (deferred_) return deferred_->wait();
  std::unique_lock lock(mutex_);
  const PendingWork work = block_.work;
  lock.unlock();
  work.wait();
}

StatusPtr Buffer::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void Buffer::add_peer(std::shared_ptr<Queue> peer) {
  const std::lock_guard lock(mutex_);
  borrowed_ = true;
  block_.work.hold_back(*peer);
  follow_peers(*peer);
  peers_.push_back(std::move(peer));
}

void Buffer::remove_peer(const std::shared_ptr<Queue>& peer) {
  const std::lock_guard lock(mutex_);
  peers_.erase(std::find(peers_.begin(), peers_.end(), peer));
  block_.work.add(peer->record());
}

void Buffer::follow_peers(Queue& queue) const {
  for (const auto& peer : peers_) {
    if (peer.get() != &queue) queue.wait_for(peer->record());
  }
}

void Buffer::hold_back_peers(const Queue& queue, const EventPtr& event) const {
  for (const auto& peer : peers_) {
    if (peer.get() != &queue) peer->wait_for(event);
  }
}

}  // namespace roost
