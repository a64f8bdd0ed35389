#pragma once

#include <cstdint>

namespace roost {

constexpr std::int64_t kCacheLine = 64;

/// A borrowed callable that takes a task's number.
class TaskRef {
 public:
  template <class Callable>
  TaskRef(const Callable& callable)  // NOLINT(google-explicit-constructor)
      : callable_(&callable), call_([](const void* self, std::int64_t task) {
          (*static_cast<const Callable*>(self))(task);
        }) {}

  void operator()(std::int64_t task) const { call_(callable_, task); }

 private:
  const void* callable_;
  void (*call_)(const void*, std::int64_t);
};

/// Runs tasks 0 to `count` - 1 on the calling thread and on up to `threads` - 1 idle workers of
/// the process's pool. Each thread starts on its own range of consecutive tasks, so that it meets
/// the same data from one kernel to the next, and then helps the others.
///
/// Any number of threads may call it at once, and so may the child of a fork.
void parallel_for(int threads, std::int64_t count, TaskRef task);

}  // namespace roost
