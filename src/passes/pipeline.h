#pragma once

#include "graph/backend.h"

namespace roost {

struct PipelineOptions {
  /// Off leaves only what the back end cannot do without.
  bool optimize = true;
  /// Off is for the schedules that fold constants.
  bool fold_constants = true;
  bool narrow_to_float16 = false;
};

/// rewrite -> place -> fuse.
Schedule run_passes(Values outputs, const Backend& backend, const PipelineOptions& options);

}  // namespace roost
