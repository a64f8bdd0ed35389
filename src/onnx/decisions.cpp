#include "onnx/decisions.h"

#include <algorithm>
#include <unordered_set>

#include "graph/derived_dims.h"
#include "onnx/cut.h"
#include "onnx/scope.h"

namespace roost::onnx {
namespace {

// A shape or a flag has no more elements than this, and a text or a picture does.
constexpr std::int64_t kMostComputedElements = 8;
constexpr std::int64_t kMostCopiedElements = 256;

std::int64_t elements_in(Value x) { return element_count(x.shape()).hint(); }

bool depends_on_input(Value x) {
  const Values sources = reachable({x});
  return std::any_of(sources.begin(), sources.end(),
                     [](Value source) { return source.as<Input>() != nullptr; });
}

// The node's input nearest to `needed`. Views of views fold, so only what they view can be found.
int deciding_input(const OpContext& op, Value needed) {
  const Values sources = reachable({needed});
  for (auto source = sources.rbegin(); source != sources.rend(); ++source) {
    int found = -1;
    for (int i = 0; i < op.input_count(); ++i) {
      const std::optional<Value>& input = op.item(i).tensor;
      if (!input || viewed(*input) != *source || !depends_on_input(*input)) continue;
      if (*input == needed) return i;
      // Ops list their data first, so of two views that are as small the later one decides.
      if (found < 0 || elements_in(*input) <= elements_in(op.input(found))) found = i;
    }
    if (found >= 0) return found;
  }
  fail("a shape or a branch depends on data that is none of its input tensors");
}

// Whether it only rearranges small inputs of the model, or does arithmetic on a few fed integers
// or on single floats, such as a speed.
bool is_parameter(Value x, const Trace& trace) {
  std::unordered_set<int> fed;
  const auto is_fed = [&](Value value) { return fed.contains(value.id()); };
  std::int64_t largest = 0;
  bool computes = false;
  bool computes_floats = false;
  std::int64_t largest_of_floats = 0;
  for (const Value source : reachable({x})) {
    const Values& operands = source.node().inputs;
    if (const auto* input = source.as<Input>()) {
      if (trace.is_computed(input->index)) return false;
      if (source == x) return true;
      std::int64_t& most = is_float(source.dtype()) ? largest_of_floats : largest;
      most = std::max(most, elements_in(source));
    } else if (std::none_of(operands.begin(), operands.end(), is_fed)) {
      continue;
    } else if (source.as<Map>() != nullptr || source.as<Gather>() != nullptr) {
      computes = true;
      const auto is_fed_float = [&](Value value) {
        return is_fed(value) && is_float(value.dtype());
      };
      computes_floats |= std::any_of(operands.begin(), operands.end(), is_fed_float);
    } else if (source.as<View>() == nullptr && source.as<Concat>() == nullptr) {
      return false;
    }
    fed.insert(source.id());
  }
  if (computes_floats && largest_of_floats > 1) return false;
  return std::max(largest, largest_of_floats) <=
         (computes ? kMostComputedElements : kMostCopiedElements);
}

}  // namespace

bool surely_holds(const OpContext& op, Value condition) {
  if (const std::optional<Dims> known = known_dims(condition);
      known && known->size() == 1 && known->front().is_constant()) {
    return known->front() != 0;
  }
  for (const Value source : reachable({condition})) {
    const auto* input = source.as<Input>();
    if (is_float(source.dtype()) ||
        (input != nullptr && op.scope().trace().is_computed(input->index))) {
      return false;
    }
  }
  return op.graph().holds(reduce(condition, Reduction::min, axis_range(0, condition.rank())));
}

void decide(OpContext& op, Value needed) {
  const int index = deciding_input(op, needed);
  const Value input = parameter(op, index);
  if (is_float(input.dtype()) || elements_in(input) > kMostDerivedDims) {
    op.replace_input(index, constant(op.graph(), op.graph().fix(input)));
    return;
  }
  const Value list = dim_values(op.graph(), derived_dims(input));
  op.replace_input(index, cast(reshape(list, to_dims(hints(input.shape()))), input.dtype()));
}

Value parameter(const OpContext& op, int index) {
  const Value input = op.input(index);
  if (!is_parameter(input, op.scope().trace())) throw Cut(&op.node(), op.node().inputs[index]);
  return input;
}

}  // namespace roost::onnx
