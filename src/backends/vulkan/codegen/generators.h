// A file for each family of shaders.
#pragma once

#include <algorithm>
#include <functional>

#include "backends/gpu/teams.h"
#include "backends/vulkan/codegen/shader.h"

namespace roost::vulkan {

/// In order of merit. Each refers to the step and the context, and writes its shader when called.
using Candidates = std::vector<std::function<Shader()>>;

Shader map_shader(const Step& step, const Context& context);
/// Concat and Append.
Shader concat_shader(const Step& step, const Context& context);
Shader reduce_shader(const Step& step, const Context& context);
Shader scan_shader(const Step& step, const Context& context);
/// For rows of up to kLongestSortedRow elements.
Shader sort_shader(const Step& step, const Context& context);
Shader scatter_shader(const Step& step, const Context& context);
/// Softmax and Norm.
Candidates row_shaders(const Step& step, const Context& context);
/// Pool and depthwise Conv.
Candidates window_shaders(const Step& step, const Context& context);
/// MatMul and the other Convs.
Candidates product_shaders(const Step& step, const Context& context);
/// QuantizedMatMul, and a MatMul of few rows by a constant.
Candidates matvec_shaders(const Step& step, const Context& context);
Candidates attention_shaders(const Step& step, const Context& context);

bool uses_matrices(DType dtype, const Target& target);
/// `right` is the layout [depth, columns] of a constant.
bool suits_matvec(DType dtype, const Dims& left, const Layout& right);
bool is_matvec(const Step& step, const Context& context);
bool has_attention_shader(DType dtype, const Dim& depth, const Dim& width);
/// Whether the step's appends each add one last position to its keys or its values.
bool can_append_in_attention(const Step& step);

/// A candidate for each plan, made by write(step, context, plan).
template <class Plan, class Write>
Candidates one_for_each(const std::vector<Plan>& plans, const Step& step, const Context& context,
                        Write write) {
  Candidates candidates;
  for (const Plan& plan : plans) {
    candidates.push_back([&step, &context, plan, write] { return write(step, context, plan); });
  }
  return candidates;
}

}  // namespace roost::vulkan
