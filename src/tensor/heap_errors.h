#pragma once

#include <new>
#include <stdexcept>

#include "roost/error.h"

namespace roost {

/// For a handler at a public entry point. The standard library's ways to say that the heap is too
/// small become an Error, and any other exception goes on as it is.
[[noreturn]] inline void rethrow_heap_errors() {
  try {
    throw;
  } catch (const std::bad_alloc&) {
    throw Error("out of host memory: the system refused an allocation");
  } catch (const std::length_error&) {
    throw Error("out of host memory: more was asked for than can be addressed");
  }
}

}  // namespace roost
