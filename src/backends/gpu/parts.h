// Steps that write parts of a tensor: Concat and Append.
#pragma once

#include <vector>

#include "backends/gpu/expression_code.h"

namespace roost::gpu {

/// An input, called Part0, Part1, ..., whose destination is its slice of the result.
struct Part {
  Expression expression;
  ExpressionForm form;
};
std::vector<Part> parts_of(const Step& step);

/// The Append that fills this input, if the step has taken it over.
const Step* append_to(const Step& step, int input);

/// Whether each Append of an Attention step adds a last key or value for each of its queries, and
/// nothing else in the step reads what they write.
bool appends_end_keys_and_values(const Step& step);

}  // namespace roost::gpu
