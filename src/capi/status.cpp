#include "capi/status.h"

#include <new>

namespace roost::capi {
namespace {

/// The text is short enough to need no allocation.
Status out_of_memory = {ErrorCode::fail, "out of memory"};

Status* named_status(ErrorCode code, std::string_view function, std::string_view text) noexcept
    try {
  return new Status{code, fmt::format("{}: {}", function, text)};
} catch (const std::bad_alloc&) {
  return &out_of_memory;
}

}  // namespace

Status* make_status(ErrorCode code, const char* message) noexcept try {
  return new Status{code, message != nullptr ? message : ""};
} catch (const std::bad_alloc&) {
  return &out_of_memory;
}

void release_status(Status* status) noexcept {
  if (status != &out_of_memory) delete status;
}

ErrorCode error_code(const Status* status) noexcept {
  return status != nullptr ? status->code : ErrorCode::ok;
}

const char* error_message(const Status* status) noexcept {
  return status != nullptr ? status->message.c_str() : "";
}

Status* current_status(std::string_view function) noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return named_status(dropin::code_of(error), function, error.what());
  } catch (const std::bad_alloc&) {
    return &out_of_memory;
  } catch (const std::exception& error) {
    return named_status(ErrorCode::fail, function, error.what());
  } catch (...) {
    return named_status(ErrorCode::fail, function, "a callback threw an exception");
  }
}

Status* not_implemented(std::string_view function) noexcept {
  return named_status(ErrorCode::not_implemented, function,
                      "Roost's libonnxruntime.so does not implement it");
}

}  // namespace roost::capi
