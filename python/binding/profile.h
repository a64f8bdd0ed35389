#pragma once

#include "binding.h"
#include "roost/profile.h"

namespace roost::python {

/// The roost.Profile that holds the same.
nb::object to_python(const Profile& profile);

}  // namespace roost::python
