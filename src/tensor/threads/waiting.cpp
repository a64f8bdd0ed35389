#include "tensor/threads/waiting.h"

#include <cerrno>

namespace roost {

void relax() {
#if defined(__x86_64__) || defined(__i386__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

Bell::Bell() { sem_init(&wakeups_, 0, 0); }

Bell::~Bell() { sem_destroy(&wakeups_); }

void Bell::ring() {
  if (sleeping_ && sleeping_.exchange(false)) sem_post(&wakeups_);
}

void Bell::sleep() {
  while (sem_wait(&wakeups_) != 0 && errno == EINTR) {
  }
}

}  // namespace roost
