#include "backends/cuda/device/events.h"

#include <atomic>

#include "roost/error.h"

namespace roost::cuda {

class EventPool::PooledEvent final : public Event {
 public:
  PooledEvent(EventPool& pool, Position position) : Event(position), pool_(pool) {
    const std::lock_guard lock(pool.mutex_);
    if (pool.unused_.empty()) {
      ROOST_CUDA(cuEventCreate, &handle_, CU_EVENT_DISABLE_TIMING);
    } else {
      handle_ = pool.unused_.back();
      pool.unused_.pop_back();
    }
  }
  PooledEvent(const PooledEvent&) = delete;
  PooledEvent& operator=(const PooledEvent&) = delete;

  // Recording the handle again does not move the waits that streams already have on it.
  ~PooledEvent() override {
    const std::lock_guard lock(pool_.mutex_);
    pool_.unused_.push_back(handle_);
  }

  CUevent handle() const { return handle_; }

  // Destructors ask this, so it never raises. On a lost device nothing is left to wait for, and
  // `wait` reports the cause.
  bool done() const override {
    if (done_) return true;
    try {
      const ContextScope scope(pool_.gpu_);
      const CUresult result = driver().cuEventQuery(handle_);
      if (result == CUDA_SUCCESS) done_ = true;
      return result != CUDA_ERROR_NOT_READY;
    } catch (const Error&) {
      return true;
    }
  }

  void wait() const override {
    if (done_) return;
    const ContextScope scope(pool_.gpu_);
    ROOST_CUDA(cuEventSynchronize, handle_);
    done_ = true;
  }

 private:
  EventPool& pool_;
  CUevent handle_ = nullptr;
  mutable std::atomic<bool> done_ = false;
};

EventPtr EventPool::record(CUstream stream, Event::Position position) {
  auto event = std::make_shared<PooledEvent>(*this, position);
  ROOST_CUDA(cuEventRecord, event->handle(), stream);
  return event;
}

void EventPool::make_wait(CUstream stream, const Event& event) {
  ROOST_CUDA(cuStreamWaitEvent, stream, static_cast<const PooledEvent&>(event).handle(), 0);
}

}  // namespace roost::cuda
