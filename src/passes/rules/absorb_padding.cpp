#include <algorithm>
#include <utility>

#include "passes/patterns.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

struct Padding {
  Value source;
  Dims before;
};

// Guesses what `pad` was given. Equal computations are one node, so padding that again tells
// whether the guess was right.
std::optional<Padding> match_zero_padding(Value padded) {
  if (!is_map(padded, Function::select) || padded.input(1).as<Gather>() == nullptr)
    return std::nullopt;
  const std::optional<Scalar> fill = known_scalar(padded.input(2));
  const Values& operands = padded.input(1).node().inputs;
  if (!fill || fill->real != 0 || operands[0].as<View>() == nullptr) return std::nullopt;

  const Layout gathered = layout_of(operands[0]);
  Layout layout = gathered.axes(0, padded.rank());
  Dims before(padded.rank());
  Dims after(padded.rank());
  for (int i = 1; i < std::ssize(operands); ++i) {
    if (!is_map(operands[i], Function::sub)) return std::nullopt;
    const Dims steps = layout_of(operands[i].input(0)).strides;
    const auto axis = std::find(steps.begin(), steps.end(), 1) - steps.begin();
    const std::optional<Scalar> shift = known_scalar(operands[i].input(1));
    if (axis < 2 || axis == padded.rank() || !shift || shift->integer < 0) return std::nullopt;
    layout.shape[axis] = gathered.shape[padded.rank() + i - 1];
    layout.strides[axis] = gathered.strides[padded.rank() + i - 1];
    before[axis] = shift->integer;
    after[axis] = padded.dim(static_cast<int>(axis)) - layout.shape[axis] - before[axis];
    if (!after[axis].always_non_negative()) return std::nullopt;
  }
  const Value source = view(operands[0].input(0), std::move(layout));
  if (pad(source, before, after, scalar_like(source, 0)) != padded) return std::nullopt;
  return Padding{source, std::move(before)};
}

}  // namespace

// A window skips the taps that lie outside its input, so it needs no zeros there.
std::optional<Value> absorb_padding(Value node, const Uses& /*uses*/) {
  if (node.as<Conv>() == nullptr || !is_plain_contraction(node)) return std::nullopt;
  const std::optional<Padding> padding = match_zero_padding(move_axis(node.input(0), -1, 1));
  if (!padding) return std::nullopt;
  Conv conv = *node.as<Conv>();
  for (std::size_t i = 0; i < conv.window.size(); ++i) {
    conv.window[i].pad = conv.window[i].pad + padding->before[i + 2];
  }
  return node.graph().add(std::move(conv), {move_axis(padding->source, 1, -1), node.input(1)},
                          node.dtype(), node.shape());
}

}  // namespace roost
