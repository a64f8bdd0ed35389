#pragma once

#include <memory>

#include "roost/cache.h"

namespace roost {

std::unique_ptr<Cache> make_named_cache(DeviceState& device);

}  // namespace roost
