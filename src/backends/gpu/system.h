// The calls that differ between operating systems.
#pragma once

namespace roost::gpu {

/// False where the system cannot tell.
bool is_main_thread();

/// False if the machine surely has no GPU. Asking a loader would start its software drivers.
bool may_have_gpu();

}  // namespace roost::gpu
