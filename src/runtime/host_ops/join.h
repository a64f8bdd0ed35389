#pragma once

#include <cstdint>
#include <span>

#include "runtime/host_ops/host_context.h"

namespace roost::segments {

enum class Along : std::uint8_t { existing_axis, new_axis };

/// Concatenates or stacks on the device, by copies, so that no count of parts needs a plan.
Tensor join(std::span<const Tensor> parts, std::int64_t given_axis, Along along,
            const HostContext& op);

}  // namespace roost::segments
