#pragma once

#include <string>

namespace roost::vulkan {

/// The SPIR-V of a compute shader, as bytes. It may include the files of shaders/. Thread-safe.
std::string compile_glsl(const std::string& source);

/// Stands for all that the SPIR-V depends on, apart from that source.
const std::string& toolchain_digest();

}  // namespace roost::vulkan
