// onnxruntime's error codes, and which of them each of Roost's errors gets.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "roost/error.h"

namespace roost::dropin {

/// The numbers are those of OrtErrorCode.
enum class ErrorCode : int {
  ok = 0,
  fail = 1,
  invalid_argument = 2,
  no_such_file = 3,
  invalid_protobuf = 7,
  not_implemented = 9,
  invalid_graph = 10,
  provider_failed = 11,
};

class CodedError : public Error {
 public:
  CodedError(ErrorCode code, const std::string& message) : Error(message), code_(code) {}
  ErrorCode code() const { return code_; }

 private:
  ErrorCode code_;
};

template <class... Args>
[[noreturn]] void refuse(ErrorCode code, fmt::format_string<Args...> message, Args&&... args) {
  throw CodedError(code, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
[[noreturn]] void refuse_argument(fmt::format_string<Args...> message, Args&&... args) {
  refuse(ErrorCode::invalid_argument, message, std::forward<Args>(args)...);
}

/// The engine has one type of error, so its words decide.
ErrorCode code_of(std::string_view text);
ErrorCode code_of(const Error& error);

}  // namespace roost::dropin
