// A sequence that enters the model or crosses a cut is a list of tensors on the host. The tensors
// stay where they are, and its length is part of no plan.
#include "graph/build.h"
#include "graph/polynomial.h"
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

Shape listed_sizes(const Tensor& list, const Tensor& x, int axis) {
  if (!is_integer(list.dtype())) fail("sizes must be integers, not {}", name_of(list.dtype()));
  const std::byte* data = list.bytes().data();
  Shape sizes;
  std::int64_t total = 0;
  for (std::int64_t i = 0; i < list.size(); ++i) {
    sizes.push_back(load_scalar(list.dtype(), data + i * size_of(list.dtype())).integer);
    if (sizes.back() < 0) fail("parts cannot have a size of {}", sizes.back());
    total = checked_add(total, sizes.back());
  }
  if (total != x.shape()[axis]) {
    fail("sizes that add up to {} do not make up axis {} of {}", total, axis, to_string(x.shape()));
  }
  return sizes;
}

Shape even_sizes(std::int64_t length, std::int64_t size) {
  // An empty tensor may have an axis of any length.
  constexpr std::int64_t kMostParts = 1 << 20;
  if (size < 1) fail("parts cannot have a size of {}", size);
  const std::int64_t count = length / size + (length % size != 0 ? 1 : 0);
  if (count > kMostParts) fail("it gives {} parts; the limit is {}", count, kMostParts);
  Shape sizes(count, size);
  if (count > 0) sizes.back() = length - size * (count - 1);
  return sizes;
}

// The parts are views.
Data split_to_sequence(const HostContext& op) {
  const Tensor x = op.on_device(op.tensor(0), "what is split");
  const int axis = checked_axis(op.attribute("axis", 0), static_cast<int>(x.shape().size()));
  const std::optional<Tensor> given = op.has_input(1) ? std::optional(op.read(1)) : std::nullopt;
  const Shape sizes =
      given && !given->shape().empty()
          ? listed_sizes(*given, x, axis)
          : even_sizes(x.shape()[axis], given ? op.read_integer({*given}, "split") : 1);
  const bool keeps_axis = given || op.flag("keepdims", true);
  Sequence parts;
  std::int64_t start = 0;
  for (const std::int64_t size : sizes) {
    parts.insert(parts.size(),
                 keeps_axis ? x.slice(axis, {start, start + size}) : x.select(axis, start));
    start += size;
  }
  return {{std::move(parts)}};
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
      {"MemcpyFromHost", pass_on},
      {"MemcpyToHost", pass_on},
      {"Optional", pass_on},
      {"OptionalGetElement", get_element},
      {"OptionalHasElement", has_element},
      {"SequenceAt", element_at},
      {"SequenceConstruct", construct},
      {"SequenceErase", erase},
      {"SequenceInsert", insert},
      {"SequenceLength", length},
      {"SequenceMap", sequence_map},
      {"SplitToSequence", split_to_sequence},
  };
}

}  // namespace roost::segments
