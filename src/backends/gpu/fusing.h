// The parts of Backend::fuses_input that suit any GPU.
#pragma once

#include "graph/graph.h"

namespace roost::gpu {

/// Whether this is a product whose right side is constants that a kernel can read where they lie.
bool multiplies_by_weights(Value node);

/// Whether this input of an Attention is a mask that has spans, and so is seldom evaluated.
bool is_spanned_mask(Value attention, int input);

/// Whether an op other than a product or attention computes its inputs as it reads them.
bool fuses_into_other_ops(Value node);

}  // namespace roost::gpu
