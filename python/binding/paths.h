#pragma once

#include <filesystem>
#include <string>

#include "binding.h"

namespace roost::python {

/// From what os.fsencode gives.
inline std::filesystem::path to_path(const nb::bytes& path) {
  return std::string(path.c_str(), path.size());
}

}  // namespace roost::python
