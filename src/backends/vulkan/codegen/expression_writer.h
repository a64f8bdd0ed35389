#pragma once

#include "backends/gpu/expression_code.h"
#include "backends/vulkan/codegen/shader_writer.h"

namespace roost::vulkan {

/// For an expression called E, defines these. `at` is one index for each group of axes, the lanes
/// run along the last, and `anchor` is there only if the expression has one.
///   E_lanes, E_Type, E_Anchor
///   E_Loaded E_load(at...)                   starts every read
///   E_compute(loaded, anchor, values, at...)
///   E_evaluate(values, at...)                both, if there is no anchor
///   E_store(values, at...)                   if it has a destination, and then also
///   E_finish(loaded, anchor, at...)          which computes and stores
void write_expression(ShaderWriter& writer, const Expression& expression,
                      const ExpressionForm& form);

/// The step's result as `Result`, indexed (row, column).
void write_result(ShaderWriter& writer, const Step& step, int lanes);

}  // namespace roost::vulkan
