#pragma once

#include <fmt/core.h>

#include <string>
#include <utility>

#include "roost/error.h"
#include "roost/tensor.h"

namespace roost {

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> message, Args&&... args) {
  throw Error(fmt::format(message, std::forward<Args>(args)...));
}

/// "[2, 3]"
std::string to_string(const Shape& shape);

}  // namespace roost
