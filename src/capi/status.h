#pragma once

#include <string>
#include <string_view>

#include "dropin/errors.h"

namespace roost::capi {

using dropin::ErrorCode;
using dropin::refuse;
using dropin::refuse_argument;

/// OrtStatus. A null one means success.
struct Status {
  ErrorCode code;
  std::string message;
};

/// Never null, even with no memory left.
Status* make_status(ErrorCode code, const char* message) noexcept;
void release_status(Status* status) noexcept;
ErrorCode error_code(const Status* status) noexcept;
const char* error_message(const Status* status) noexcept;

/// In a handler: the exception as a status, whose message starts with the function's name.
Status* current_status(std::string_view function) noexcept;
Status* not_implemented(std::string_view function) noexcept;

}  // namespace roost::capi
