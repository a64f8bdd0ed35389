// A single row times packed weights, which takes as long as fetching them does. The processor
// fetches several streams faster than one, so several panels are read side by side.
#pragma once

#include "backends/cpu/simd/panel_product.h"

namespace roost::cpu::simd {

/// The float32 product of one row with `panels` panels like the product's, which are `panel_bytes`
/// apart. Their results lie side by side, and have the bits that multiply_panel gives.
void multiply_row(const PanelProduct& product, std::int64_t panels, std::int64_t panel_bytes);

}  // namespace roost::cpu::simd
