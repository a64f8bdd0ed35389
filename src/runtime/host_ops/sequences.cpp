// A sequence that enters the model or crosses a cut is a list of tensors on the host. The tensors
// stay where they are, and its length is part of no plan.
#include "onnx/sequence_position.h"
#include "runtime/host_ops/host_ops.h"
#include "runtime/host_ops/join.h"

namespace roost::segments {
namespace {

std::int64_t position_in(const HostContext& op, int index, std::int64_t length, std::int64_t last) {
  return onnx::sequence_position(op.has_input(index) ? op.read_integer(index) : last, length, last);
}

Data pass_on(const HostContext& op) { return {op.input(0)}; }

Data has_element(const HostContext& op) { return {{host_scalar(op.input(0).present())}}; }

Data get_element(const HostContext& op) {
  Data element = {op.input(0)};
  if (!element.front().present()) fail("the optional is empty");
  return element;
}

Data construct(const HostContext& op) {
  std::vector<Tensor> sequence;
  sequence.reserve(op.input_count());
  for (int i = 0; i < op.input_count(); ++i) sequence.push_back(op.tensor(i));
  return {{Sequence(sequence)}};
}

Data length(const HostContext& op) { return {{host_scalar<std::int64_t>(op.sequence(0).size())}}; }

Data element_at(const HostContext& op) {
  const Sequence sequence = op.sequence(0);
  return {{sequence.at(position_in(op, 1, sequence.size(), sequence.size() - 1))}};
}

Data insert(const HostContext& op) {
  Sequence sequence = op.sequence(0);
  sequence.insert(position_in(op, 2, sequence.size(), sequence.size()), op.tensor(1));
  return {{std::move(sequence)}};
}

Data erase(const HostContext& op) {
  Sequence sequence = op.sequence(0);
  sequence.erase(position_in(op, 1, sequence.size(), sequence.size() - 1));
  return {{std::move(sequence)}};
}

Data concat_from_sequence(const HostContext& op) {
  return {{join(op.sequence(0).tensors(), op.attribute<std::int64_t>("axis"),
                op.flag("new_axis") ? Along::new_axis : Along::existing_axis, op)}};
}

Data sequence_map(const HostContext& op) {
  const onnx::GraphDef& body = op.subgraph("body", op.input_count());
  const std::int64_t count = op.sequence(0).size();
  Data inputs;
  for (int i = 0; i < op.input_count(); ++i) {
    const Sequence* sequence = inputs.emplace_back(op.input(i)).sequence();
    if (sequence != nullptr && sequence->size() != count) fail("the sequences differ in length");
  }
  Data outputs(body.outputs.size());
  for (Datum& output : outputs) output.value = Sequence();
  for (std::int64_t position = 0; position < count; ++position) {
    Data arguments;
    for (const Datum& input : inputs) {
      arguments.push_back(input.sequence() != nullptr ? Datum{input.sequence()->at(position)}
                                                      : input);
    }
    const Data results = op.run(body, std::move(arguments));
    for (std::size_t i = 0; i < outputs.size(); ++i) {
      if (results[i].tensor() == nullptr) fail("the body gives no tensor {}", i);
      std::get<Sequence>(outputs[i].value).insert(position, *results[i].tensor());
    }
  }
  return outputs;
}

}  // namespace

std::vector<HostOp> host_sequence_ops() {
  return {
      {"ConcatFromSequence", concat_from_sequence},
      {"Identity", pass_on},
      {"Optional", pass_on},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", element_at},
      {"SequenceConstruct", construct},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SequenceMap", sequence_map},
  };
}

}  // namespace roost::segments
