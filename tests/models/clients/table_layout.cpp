// Compiles only if Roost's table and structs have the layout of onnxruntime's header. It prints how
// many of Roost's slots that header has, and how many it has in all.
#include <onnxruntime_c_api.h>

#include <cstddef>
#include <cstdio>
#include <type_traits>

#include "capi/table.h"

namespace roost::capi {
namespace {

/// All that a call's ABI depends on. What a pointer leads to counts if it is a plain number.
template <class Type>
constexpr int width() {
  if constexpr (std::is_void_v<Type>) {
    return 0;
  } else if constexpr (std::is_pointer_v<Type>) {
    return 100;
  } else {
    return sizeof(Type);
  }
}

template <class Ours, class Theirs>
constexpr bool is_passed_alike() {
  using OurTarget = std::remove_pointer_t<Ours>;
  using TheirTarget = std::remove_pointer_t<Theirs>;
  if constexpr (std::is_scalar_v<OurTarget> && std::is_scalar_v<TheirTarget>) {
    if (width<OurTarget>() != width<TheirTarget>()) return false;
  }
  return width<Ours>() == width<Theirs>();
}

template <class Kind, class Result, class... Ours, class TheirResult, class... Theirs>
constexpr bool fits(Result (*)(Ours...), TheirResult (*)(Theirs...)) {
  constexpr bool gives_status = std::is_same_v<TheirResult, OrtStatus*>;
  if constexpr (std::is_same_v<Kind, Zero>) {
    return !gives_status;
  } else if constexpr (std::is_same_v<Kind, Missing> || std::is_same_v<Kind, Unused>) {
    return gives_status;
  } else {
    return gives_status == std::is_same_v<Result, Status*> &&
           width<Result>() == width<TheirResult>() && (is_passed_alike<Ours, Theirs>() && ...);
  }
}

enum Position : std::size_t {
#define SLOT(name, ...) name##_position,
#include "capi/slots.def"
#undef SLOT
};

/// A template, so that the slots which this header is too old for are left out.
template <class Api>
int count_checked() {
  int count = 0;
#define SLOT(name, ...)                                                                        \
  if constexpr (name##_position < sizeof(Api) / sizeof(Function)) {                            \
    static_assert(offsetof(Api, name) == name##_position * sizeof(Function));                  \
    static_assert(fits<__VA_ARGS__>(&__VA_ARGS__::call<#name>, decltype(Api::name)()), #name); \
    ++count;                                                                                   \
  }
#include "capi/slots.def"
#undef SLOT
  return count;
}

static_assert(sizeof(Allocator) >= sizeof(OrtAllocator));
static_assert(offsetof(Allocator, alloc) == offsetof(OrtAllocator, Alloc));
static_assert(offsetof(Allocator, free) == offsetof(OrtAllocator, Free));
static_assert(offsetof(Allocator, info) == offsetof(OrtAllocator, Info));
static_assert(offsetof(Allocator, reserve) == offsetof(OrtAllocator, Reserve));
static_assert(offsetof(EnvOptions, least) ==
              offsetof(OrtEnvCreationOptions, logging_severity_level));
static_assert(offsetof(EnvOptions, threading) ==
              offsetof(OrtEnvCreationOptions, threading_options));

template <class Ours, class Theirs>
constexpr bool has_stream_alike() {
  return offsetof(Ours, device_id) == offsetof(Theirs, device_id) &&
         offsetof(Ours, has_stream) == offsetof(Theirs, has_user_compute_stream) &&
         offsetof(Ours, stream) == offsetof(Theirs, user_compute_stream);
}
static_assert(has_stream_alike<CudaFields, OrtCUDAProviderOptions>());
static_assert(has_stream_alike<TensorRtFields, OrtTensorRTProviderOptions>());

}  // namespace
}  // namespace roost::capi

int main() {
  std::printf("%d %zu\n", roost::capi::count_checked<OrtApi>(), sizeof(OrtApi) / sizeof(void*));
}
