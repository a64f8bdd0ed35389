// Pool, and a Conv with one filter for each channel.
#pragma once

#include "backends/gpu/families/family.h"

namespace roost::gpu {

std::optional<Absorbs> match_window(Value node, const Target& target);
Value prepare_window(Value node, const Target& target);

}  // namespace roost::gpu
