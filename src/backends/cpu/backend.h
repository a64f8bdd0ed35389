#pragma once

#include <memory>

#include "graph/backend.h"

namespace roost::cpu {

/// `threads` of 0 takes all that the process may use. A launch returns when its work is done.
std::shared_ptr<Backend> make_backend(int threads);

}  // namespace roost::cpu
