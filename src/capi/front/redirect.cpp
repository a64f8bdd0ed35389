// `roost exec` preloads this, for the programs that open onnxruntime by a path of their own, as
// those in C#, Go and Java do.
#include <fnmatch.h>

#include "capi/front/own_folder.h"

namespace roost::capi {
namespace {

bool is_onnxruntime(const char* path) {
  const char* slash = std::strrchr(path, '/');
  const char* name = slash != nullptr ? slash + 1 : path;
  return fnmatch("?(lib)onnxruntime.so*(.+([0-9]))", name, FNM_EXTMATCH) == 0;
}

// Out of line, so that its path is no reason to keep the caller's frame.
[[gnu::noinline]] void* open_roost(decltype(&dlopen) open, int flags) {
  return open(beside_this_library("onnxruntime/capi/libonnxruntime.so").text, flags);
}

}  // namespace
}  // namespace roost::capi

extern "C" [[gnu::visibility("default")]] void* dlopen(const char* path, int flags) noexcept {
  const auto open = reinterpret_cast<decltype(&dlopen)>(dlsym(RTLD_NEXT, "dlopen"));
  if (path != nullptr && roost::capi::is_onnxruntime(path)) {
    return roost::capi::open_roost(open, flags);
  }
  // This must be a tail call: the loader takes RUNPATH and $ORIGIN from the return address.
  return open(path, flags);
}
