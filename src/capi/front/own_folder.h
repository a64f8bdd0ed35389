#pragma once

#include <dlfcn.h>
#include <limits.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace roost::capi {

struct Path {
  char text[PATH_MAX] = {};
};

/// A path from the folder where the calling library really lies, even if a link led to it.
static inline Path beside_this_library(const char* relative) {
  Path path;
  Dl_info library;
  if (dladdr(reinterpret_cast<void*>(&beside_this_library), &library) != 0 &&
      realpath(library.dli_fname, path.text) != nullptr) {
    char* name = std::strrchr(path.text, '/') + 1;
    std::snprintf(name, path.text + sizeof path.text - name, "%s", relative);
  }
  return path;
}

}  // namespace roost::capi
