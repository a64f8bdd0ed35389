// The C API's many ways to name an execution provider, each turned into a name with options.
#pragma once

#include <cstddef>
#include <string_view>

#include "capi/allocator.h"
#include "capi/options.h"

namespace roost::capi {

/// The first fields of OrtCUDAProviderOptions and OrtTensorRTProviderOptions, which callers fill.
struct CudaFields {
  int device_id;
  int convolution_search;
  std::size_t memory_limit;
  int arena_strategy;
  int copies_on_default_stream;
  int has_stream;
  void* stream;
};
struct TensorRtFields {
  int device_id;
  int has_stream;
  void* stream;
};

/// OrtCUDAProviderOptionsV2 and OrtTensorRTProviderOptionsV2.
struct ProviderOptions {
  dropin::Entries options;

  void update(const char* const* keys, const char* const* values, std::size_t count);
  void set_pointer(std::string_view key, void* pointer);
  void* pointer(std::string_view key) const;
  /// "key=value;key=value"
  char* describe(Allocator& allocator) const;
};

void append_cuda(SessionOptions& session, const ProviderOptions& given);
void append_tensorrt(SessionOptions& session, const ProviderOptions& given);
void append_cuda_fields(SessionOptions& session, const CudaFields& given);
void append_tensorrt_fields(SessionOptions& session, const TensorRtFields& given);
/// The name may lack "ExecutionProvider".
void append_named(SessionOptions& session, std::string_view name, const char* const* keys,
                  const char* const* values, std::size_t count);

void list_providers(char**& names, int& count);
void release_providers(char** names, int count);
/// Of plugins, which Roost does not load, so there are none.
void list_provider_devices(const Env& env, const void*& devices, std::size_t& count);

}  // namespace roost::capi
