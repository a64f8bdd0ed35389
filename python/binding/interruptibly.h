#pragma once

#include <chrono>
#include <optional>

#include "binding.h"
#include "roost/cancel.h"

namespace roost::python {

/// Runs with the GIL released. A loop takes it back now and then, for Python's signal handlers and
/// to call `is_cancelled`, which may be None.
template <class Function>
auto interruptibly(nb::handle is_cancelled, const Function& function) {
  struct Poller {
    using Clock = std::chrono::steady_clock;

    bool poll() {
      // Getting the GIL from a busy thread takes 5 ms.
      constexpr std::chrono::milliseconds kInterval{50};
      const Clock::time_point now = Clock::now();
      if (!due) due = now + kInterval;
      if (now < *due) return false;
      due.reset();
      return release.ask([&] {
        if (PyErr_CheckSignals() != 0) throw nb::python_error();
        return !is_cancelled.is_none() && static_cast<bool>(nb::bool_(is_cancelled()));
      });
    }

    nb::handle is_cancelled;
    GilRelease release;
    std::optional<Clock::time_point> due;
  } poller{is_cancelled};
  const CancelScope scope([&poller] { return poller.poll(); });
  return function();
}

}  // namespace roost::python
