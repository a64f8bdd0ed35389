// A single row times packed weights, which takes as long as fetching them does. The processor
// fetches several streams faster than one, so several panels are read side by side.
#pragma once

#include "backends/cpu/simd/panel_gemm.h"

namespace roost::cpu::simd {

/// The float32 GEMV of one row with `panels` panels like the GEMM's, which are `panel_bytes`
/// apart. Their results lie side by side, and are bitwise identical to those of multiply_panel.
void multiply_row(const PanelGemm& job, std::int64_t panels, std::int64_t panel_bytes);

}  // namespace roost::cpu::simd
