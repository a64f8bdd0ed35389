// All of Roost's public interface.
#pragma once

#include "roost/cache.h"
#include "roost/cancel.h"
#include "roost/device.h"
#include "roost/dtype.h"
#include "roost/error.h"
#include "roost/interop.h"
#include "roost/language_model.h"
#include "roost/ops.h"
#include "roost/profile.h"
#include "roost/quantized.h"
#include "roost/session.h"
#include "roost/tensor.h"
