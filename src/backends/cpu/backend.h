#pragma once

#include <cstdint>
#include <memory>

#include "graph/backend.h"

namespace roost::cpu {

/// Where kernels read the constants that are not packed. A model's file may change while its
/// Session lives, so only an executable that is used at once may read them in place.
enum class ConstantStorage : std::uint8_t { resident, in_place };

/// `threads` of 0 takes all that the process may use. A launch returns when its work is done.
std::shared_ptr<Backend> make_backend(int threads,
                                      ConstantStorage storage = ConstantStorage::resident);

}  // namespace roost::cpu
