// A sequence is a list of values while lowering, so its length is part of the plan. One that
// enters the model, crosses a cut or varies in length is left to runtime/host_ops/sequences.cpp.
#include <algorithm>

#include "onnx/cut.h"
#include "onnx/ops/common.h"
#include "onnx/ops/families.h"
#include "onnx/ops/slicing.h"
#include "onnx/scope.h"
#include "onnx/sequence_position.h"

namespace roost::onnx {
namespace {

const Values& sequence_of(const OpContext& op) {
  const std::optional<Values>& sequence = op.item(0).sequence;
  if (!sequence) fail("input 0 must be a sequence");
  return *sequence;
}

// The position that an optional input gives, or else the last one that is allowed.
std::int64_t position_in(const OpContext& op, int index, std::int64_t last) {
  const std::int64_t length = std::ssize(sequence_of(op));
  const std::int64_t given = op.has_input(index) ? fixed_integer(op.input(index)) : last;
  return sequence_position(given, length, last);
}

Item empty(OpContext& /*op*/) { return Item::of_sequence({}); }

Item construct(OpContext& op) { return Item::of_sequence(op.inputs()); }

Value length(OpContext& op) { return dim_value(op.graph(), std::ssize(sequence_of(op))); }

Value element_at(OpContext& op) {
  const Values& sequence = sequence_of(op);
  return sequence[position_in(op, 1, std::ssize(sequence) - 1)];
}

Item insert(OpContext& op) {
  Values sequence = sequence_of(op);
  sequence.insert(sequence.begin() + position_in(op, 2, std::ssize(sequence)), op.input(1));
  return Item::of_sequence(std::move(sequence));
}

Item erase(OpContext& op) {
  Values sequence = sequence_of(op);
  sequence.erase(sequence.begin() + position_in(op, 1, std::ssize(sequence) - 1));
  return Item::of_sequence(std::move(sequence));
}

Value concat_from_sequence(OpContext& op) {
  const Values& sequence = sequence_of(op);
  if (sequence.empty()) fail("the sequence is empty");
  const bool new_axis = op.flag("new_axis");
  const int axis = checked_axis(op.attribute<std::int64_t>("axis"),
                                sequence.front().rank() + (new_axis ? 1 : 0));
  return new_axis ? stack(sequence, axis) : concat(sequence, axis);
}

// What follows from constants and shapes alone never crosses a cut, and so is split in the plan.
void cut_if_varies(Value x, const Dim& count) {
  const auto is_input = [](Value source) { return source.as<Input>() != nullptr; };
  if (!count.is_constant() && std::ranges::any_of(reachable({x}), is_input)) throw Cut();
}

Item split_to_sequence(OpContext& op) {
  Guards& guards = op.guards();
  const Value x = op.input(0);
  const int axis = op.axis(0, x.rank());
  if (op.has_input(1) && op.input(1).rank() > 0) {
    cut_if_varies(x, element_count(op.input(1).shape()));
    return Item::of_sequence(split(x, axis, fixed_dims(op.input(1))));
  }
  const Dim size = op.has_input(1) ? fixed_dim(op.input(1)) : 1;
  if (guards.less(size, 1)) fail("parts cannot have a size of {}", size.hint());
  const Dim part_count = ceil_div(x.dim(axis), size);
  cut_if_varies(x, part_count);
  const std::int64_t count = unrolled_count(guards, part_count);
  Dims sizes(count, size);
  if (count > 0) sizes.back() = x.dim(axis) - size * (count - 1);
  Values parts = split(x, axis, sizes);
  if (!op.has_input(1) && !op.flag("keepdims", true)) {
    for (Value& part : parts) part = squeeze(part, axis);
  }
  return Item::of_sequence(std::move(parts));
}

Items sequence_map(OpContext& op) {
  const std::size_t count = sequence_of(op).size();
  const Trace& trace = op.scope().trace();
  std::vector<Values> outputs(op.output_count());
  for (std::size_t position = 0; position < count; ++position) {
    Items arguments;
    for (int i = 0; i < op.input_count(); ++i) {
      const std::optional<Values>& sequence = op.item(i).sequence;
      if (sequence && sequence->size() != count) fail("the sequences differ in length");
      arguments.push_back(sequence ? (*sequence)[position] : op.item(i));
    }
    const std::int64_t before = trace.size();
    const Items results = op.lower_subgraph("body", arguments);
    // The first element shows what the rest will take.
    if (position == 0)
      trace.check_size((trace.size() - before) * (std::ssize(sequence_of(op)) - 1));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (i >= results.size() || !results[i].tensor) fail("the body gives no tensor {}", i);
      outputs[i].push_back(results[i].tensor.value());
    }
  }
  Items sequences;
  for (Values& output : outputs) sequences.push_back(Item::of_sequence(std::move(output)));
  return sequences;
}

}  // namespace

OpFamily sequence_ops() {
  return {"Sequences",
          {
              {"ConcatFromSequence", 11, concat_from_sequence},
              {"SequenceAt", 11, element_at},
              {"SequenceConstruct", 11, construct},
              {"SequenceEmpty", 11, empty},
              {"SequenceErase", 11, erase},
              {"SequenceInsert", 11, insert},
              {"SequenceLength", 11, length},
              {"SequenceMap", 17, sequence_map},
              {"SplitToSequence", 11, split_to_sequence,
               "The host splits into a number of parts that varies, up to 2^20. A fixed number is "
               "at most 4096."},
          }};
}

}  // namespace roost::onnx
