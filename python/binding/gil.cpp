#include <unistd.h>

#include <memory>

#include "binding.h"

namespace roost::python {

void GilRelease::take_back() noexcept {
  try {
    PyEval_RestoreThread(state_);
  } catch (...) {
    for (;;) pause();
  }
}

bool GilRelease::ask(const std::function<bool()>& question) {
  take_back();
  const auto release = [](GilRelease* self) { self->state_ = PyEval_SaveThread(); };
  const std::unique_ptr<GilRelease, decltype(release)> held(this, release);
  return question();
}

}  // namespace roost::python
