#include "runtime/exec_watcher.h"

#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cstddef>
#include <cstdlib>
#include <string_view>

namespace roost {

void tell_exec_watcher() noexcept {
  const char* name = std::getenv("_ROOST_WATCHER");
  if (name == nullptr) return;
  // The name is abstract: it follows a zero byte, and is in no folder.
  sockaddr_un address = {.sun_family = AF_UNIX};
  const std::size_t length =
      1 + std::string_view(name).copy(address.sun_path + 1, sizeof address.sun_path - 1);
  const int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
  if (sender < 0) return;
  // This fails once the watcher has left, which it does on the first message.
  sendto(sender, "!", 1, 0, reinterpret_cast<const sockaddr*>(&address),
         offsetof(sockaddr_un, sun_path) + length);
  close(sender);
}

}  // namespace roost
