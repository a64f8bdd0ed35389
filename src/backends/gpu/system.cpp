#include "backends/gpu/system.h"

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>

#include <filesystem>
#elif defined(__APPLE__)
#include <pthread.h>
#endif

namespace roost::gpu {

bool is_main_thread() {
#ifdef __linux__
  return syscall(SYS_gettid) == getpid();
#elif defined(__APPLE__)
  return pthread_main_np() == 1;
#else
  return false;
#endif
}

bool may_have_gpu() {
#ifdef __linux__
  std::error_code ignored;
  for (const char* node : {"/dev/dri", "/dev/nvidiactl", "/dev/dxg", "/dev/mali0"}) {
    if (std::filesystem::exists(node, ignored)) return true;
  }
  return false;
#else
  return true;
#endif
}

}  // namespace roost::gpu
