#pragma once

#include <string>

namespace roost::vulkan {

/// The SPIR-V of a compute shader, as bytes. It may include the files of shaders/. Thread-safe.
std::string compile_glsl(const std::string& source);

std::string glslang_version();

}  // namespace roost::vulkan
