// What libroost_capi.so exports, to the small libonnxruntime.so in front of it.
#pragma once

#include <cstdint>

namespace roost::capi {

struct Entry {
  /// These two are an OrtApiBase.
  const void* (*get_api)(std::uint32_t version);
  const char* (*version)();
  /// For the functions that onnxruntime exports beside its table. It returns a status.
  void* (*append_provider)(void* options, const char* name, int device_id);
};

}  // namespace roost::capi

extern "C" [[gnu::visibility("default")]] const roost::capi::Entry* roost_capi_entry();
