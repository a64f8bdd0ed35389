#pragma once

#include <string>
#include <string_view>

namespace roost {

/// With its control characters escaped. A model's names must not start lines or drive a terminal.
std::string printable(std::string_view text);

}  // namespace roost
