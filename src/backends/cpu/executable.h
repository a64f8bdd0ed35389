#pragma once

#include <memory>

#include "backends/cpu/backend.h"

namespace roost::cpu {

std::unique_ptr<Executable> make_executable(const Schedule& schedule, int threads,
                                            ConstantStorage storage);

}  // namespace roost::cpu
