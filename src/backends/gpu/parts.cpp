#include "backends/gpu/parts.h"

#include <algorithm>

namespace roost::gpu {

std::vector<Part> parts_of(const Step& step) {
  const auto* append = std::get_if<Append>(&step.op);
  const int axis = append != nullptr ? append->axis : std::get<Concat>(step.op).axis;
  const Layout whole = Layout::dense(step.shape);
  Dim start = append != nullptr ? append->position : 0;
  std::vector<Part> parts;
  for (const Expression& input : step.inputs) {
    const Expression part = as_bits(input);
    const Layout slice =
        Layout{part.shape, whole.strides, start * whole.strides[axis]}.normalized();
    const int lanes = lanes_dividing(product(std::span(part.shape).subspan(axis)),
                                     preferred_lanes(part, part.dtype()));
    parts.push_back(
        {part,
         {fmt::format("Part{}", parts.size()), all_axes(part), lanes, Access{step.output, slice}}});
    start = start + part.shape[axis];
  }
  return parts;
}

const Step* append_to(const Step& step, int input) {
  const auto found = std::find_if(
      step.appends.begin(), step.appends.end(),
      [&](const Step& append) { return append.output == step.inputs[input].as_load()->slot; });
  return found == step.appends.end() ? nullptr : &*found;
}

bool appends_end_keys_and_values(const Step& step) {
  if (step.inputs[1].as_load()->slot == step.inputs[2].as_load()->slot) return false;
  std::size_t fitting = 0;
  for (const int input : {1, 2}) {
    const Step* append = append_to(step, input);
    if (append == nullptr || append->shape.size() != 4) continue;
    const Dims& part = append->inputs[0].shape;
    Layout filled = Layout::dense(append->shape);
    filled.shape[2] = std::get<Append>(append->op).position + part[2];
    if (std::get<Append>(append->op).axis == 2 && part[2] == step.inputs[0].shape[2] &&
        filled == step.inputs[input].as_load()->layout) {
      ++fitting;
    }
  }
  Step others = step;
  others.inputs.erase(others.inputs.begin() + 1, others.inputs.begin() + 3);
  const std::vector<int> read = others.slots_read();
  return fitting == step.appends.size() &&
         std::none_of(step.appends.begin(), step.appends.end(), [&](const Step& append) {
           return std::find(read.begin(), read.end(), append.output) != read.end();
         });
}

}  // namespace roost::gpu
