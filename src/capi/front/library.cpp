// libonnxruntime.so itself. `roost exec` loads it into every process, so it needs only the C
// library, and loads Roost when it is first called, with Roost's symbols kept from the program's.
#include <pthread.h>

#include "capi/entry.h"
#include "capi/front/own_folder.h"

namespace roost::capi {
namespace {

// Nothing here may need a constructor: a client's own may run first, and call this library.
const Entry* loaded = nullptr;

void load() {
  const Path path = beside_this_library("../../libroost_capi.so");
  void* library = dlopen(path.text, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  void* symbol = library != nullptr ? dlsym(library, "roost_capi_entry") : nullptr;
  if (symbol != nullptr) {
    loaded = reinterpret_cast<decltype(&roost_capi_entry)>(symbol)();
  } else {
    std::fprintf(stderr,
                 "roost: %s. Link to Roost's libonnxruntime.so: a copy cannot find Roost.\n",
                 dlerror());
  }
}

const Entry* entry() {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, load);
  return loaded;
}

}  // namespace
}  // namespace roost::capi

using roost::capi::entry;

#pragma GCC visibility push(default)
extern "C" {

const void* OrtGetApiBase() { return entry(); }

// Whoever has options has called OrtGetApiBase with success.

void* OrtSessionOptionsAppendExecutionProvider_CPU(void* options, int /*use_arena*/) {
  return entry()->append_provider(options, "CPUExecutionProvider", 0);
}

void* OrtSessionOptionsAppendExecutionProvider_CUDA(void* options, int device_id) {
  return entry()->append_provider(options, "CUDAExecutionProvider", device_id);
}

void* OrtSessionOptionsAppendExecutionProvider_Tensorrt(void* options, int device_id) {
  return entry()->append_provider(options, "TensorrtExecutionProvider", device_id);
}
}
#pragma GCC visibility pop
