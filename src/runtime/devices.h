#pragma once

#include <memory>

#include "graph/backend.h"
#include "runtime/program.h"

namespace roost {

std::shared_ptr<Backend> backend_for(const Device& device, const ProgramOptions& options);

}  // namespace roost
