#pragma once

#include <string_view>

namespace roost {

/// Starts the description of a kernel that its device leaves to the CPU.
constexpr std::string_view kOnHost = "on the CPU: ";

}  // namespace roost
