#include "passes/pipeline.h"

#include "passes/placement.h"
#include "passes/rules/rules.h"
#include "passes/scheduler.h"

namespace roost {

Schedule run_passes(Values outputs, const Backend& backend, const PipelineOptions& options) {
  if (options.optimize) outputs = rewrite(rewrite(outputs, absorb_padding), hoist_broadcast);
  const bool folds = options.optimize && options.fold_constants;
  MergedOrigins merged;
  if (folds) {
    // Numbers such as a cast epsilon or a computed scale must be plain for the rules to see them.
    outputs =
        fold_constants(outputs, [](Value value) { return element_count(value.shape()) == 1; });
    for (const auto rule :
         {recognize_gelu, recognize_norm, recognize_attention, attend_in_pages, rotate_by_gather}) {
      outputs = rewrite(outputs, rule);
    }
    outputs = rewrite(merge_projections(outputs, merged), follow_layout);
    outputs = rewrite(rewrite(outputs, keep_codes), [&](Value node, const Uses& /*uses*/) {
      return recognize_byte_gemm(node, backend);
    });
    outputs = pair_gated_columns(outputs, backend);
  }
  if (options.narrow_to_float16) outputs = narrow_to_float16(outputs);
  if (folds) {
    outputs = rewrite(refine_maps(outputs), find_visible_keys);
    // Merged codes must be plain constants by now, for a decomposition to keep them packed.
    outputs = fold_constants(outputs, [](Value value) { return value.dtype() == DType::uint8; });
  }
  outputs = place(outputs, backend);
  if (options.optimize) outputs = rewrite(outputs, hoist_broadcast);
  if (folds) outputs = fold_constants(outputs, [](Value /*value*/) { return true; });
  return make_schedule(outputs, backend, options.optimize, merged);
}

}  // namespace roost
