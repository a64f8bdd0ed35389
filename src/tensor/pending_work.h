#pragma once

#include <algorithm>
#include <vector>

#include "tensor/queue.h"

namespace roost {

/// The work that may still touch some memory: the latest event of each queue.
class PendingWork {
 public:
  void add(const EventPtr& event) {
    if (event == nullptr) return;
    for (EventPtr& known : events_) {
      if (known->position().queue != event->position().queue) continue;
      if (known->position().index < event->position().index) known = event;
      return;
    }
    // Only a new queue pays for this, and it keeps short-lived streams from piling up.
    std::erase_if(events_, [](const EventPtr& known) { return known->done(); });
    events_.push_back(event);
  }

  void clear() { events_.clear(); }

  bool done() const {
    return std::all_of(events_.begin(), events_.end(),
                       [](const EventPtr& event) { return event->done(); });
  }

  /// Whether work on the queue can start with no wait for another queue.
  bool precedes(const Queue& queue) const {
    return std::all_of(events_.begin(), events_.end(), [&](const EventPtr& event) {
      return event->position().queue == queue.id() || event->done();
    });
  }

  void hold_back(Queue& queue) const {
    for (const EventPtr& event : events_) queue.wait_for(event);
  }

  void wait() const {
    for (const EventPtr& event : events_) event->wait();
  }

 private:
  std::vector<EventPtr> events_;
};

}  // namespace roost
