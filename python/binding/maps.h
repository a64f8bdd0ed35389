// Conversions between dicts and Maps.
#pragma once

#include "binding.h"
#include "roost/session.h"

namespace roost::python {

/// From a dict, or for a sequence from a list of dicts that have the same keys.
Maps to_maps(nb::handle value, const ValueInfo& declared);
/// A dict, or a list of them. It waits for the values.
nb::object to_dicts(const Maps& maps);

}  // namespace roost::python
