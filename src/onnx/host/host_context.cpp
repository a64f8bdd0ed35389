#include "onnx/host/host_context.h"

#include <algorithm>
#include <deque>

#include "onnx/host/host_ops.h"
#include "onnx/segments/block.h"
#include "roost/cancel.h"
#include "tensor/scalar.h"

namespace roost::onnx {
namespace {

void fill_empty_axes(Datum& datum) {
  const Tensor* tensor = datum.tensor();
  if (tensor == nullptr || tensor->size() != 0 || tensor->dtype() == DType::string) return;
  Shape shape = tensor->shape();
  std::replace(shape.begin(), shape.end(), 0, 1);
  datum.value = host_zeros(tensor->dtype(), shape);
}

}  // namespace

HostContext::HostContext(const NodeDef& node, Block& block, Frame& frame)
    : NodeView(node, frame.outline.call()), block_(block), frame_(frame) {}

const Device& HostContext::device() const { return block_.setting().device; }

const std::string& HostContext::name_of_input(int index) const {
  if (!names_input(index)) fail("input {} is missing", index);
  return node().inputs[index];
}

// What is repeatable is always there, and asking for it would compute it.
bool HostContext::has_input(int index) const {
  return names_input(index) &&
         (frame_.outline.is_repeatable(name_of_input(index)) || input(index).present());
}

Datum HostContext::input(int index) const {
  if (!names_input(index)) return {};
  return block_.value(name_of_input(index), frame_, Block::Place::device);
}

Tensor HostContext::tensor(int index) const {
  const Datum datum = input(index);
  if (datum.tensor() == nullptr) fail("input {} must be a tensor", index);
  return *datum.tensor();
}

std::vector<Tensor> HostContext::sequence(int index) const {
  Datum datum = input(index);
  if (datum.sequence() == nullptr) fail("input {} must be a sequence", index);
  return std::get<std::vector<Tensor>>(std::move(datum.value));
}

Tensor HostContext::on_device(const Tensor& tensor, std::string_view name) const {
  if (tensor.dtype() == DType::string || tensor.device() == device()) return tensor;
  return frame_.run.upload(tensor, name, device());
}

Tensor HostContext::read(const Datum& datum, std::string_view name) const {
  const Tensor* tensor = datum.tensor();
  if (tensor == nullptr) fail("\"{}\" must be a tensor", name);
  return tensor->dtype() == DType::string ? *tensor : frame_.run.read(*tensor, name, node());
}

Tensor HostContext::read(int index) const {
  const std::string& name = name_of_input(index);
  return read(block_.value(name, frame_, Block::Place::host), name);
}

std::int64_t HostContext::read_integer(int index) const {
  const std::string& name = name_of_input(index);
  return read_integer(block_.value(name, frame_, Block::Place::host), name);
}

std::int64_t HostContext::read_integer(const Datum& datum, std::string_view name) const {
  const Tensor tensor = read(datum, name);
  if (tensor.size() != 1 || (!is_integer(tensor.dtype()) && tensor.dtype() != DType::boolean)) {
    fail("\"{}\" must hold one integer or bool, but is {} {}", name, name_of(tensor.dtype()),
         to_string(tensor.shape()));
  }
  return load_scalar(tensor.dtype(), tensor.bytes().data()).integer;
}

Data HostContext::run(const GraphDef& graph, Data arguments) const {
  return block_.inner(*this, graph).run(std::move(arguments), &frame_, frame_.run);
}

Data HostContext::run_deciding(const GraphDef& graph, Data arguments) const {
  return block_.inner(*this, graph)
      .run(std::move(arguments), &frame_, frame_.run, Block::Place::host);
}

// A loop often makes no trip because what it indexes is empty, so the second try fills such values.
std::optional<Data> HostContext::rehearse(const GraphDef& graph, const Data& arguments) const {
  Run run(Run::Purpose::rehearsal);
  std::deque<Frame> frames;
  for (const Frame* frame = &frame_; frame != nullptr; frame = frame->outer) {
    frames.push_back({frame->outline, nullptr, run, frame->values});
    if (frames.size() > 1) frames[frames.size() - 2].outer = &frames.back();
  }
  Data given = arguments;
  for (const bool fills : {false, true}) {
    try {
      if (fills) {
        std::for_each(given.begin(), given.end(), fill_empty_axes);
        for (Frame& frame : frames) {
          for (auto& [name, datum] : frame.values) fill_empty_axes(datum);
        }
      }
      return block_.inner(*this, graph).run(given, &frames.front(), run);
    } catch (const Error&) {
      CancelScope::check();
    }
  }
  return std::nullopt;
}

bool HostContext::is_rehearsal() const { return frame_.run.purpose() == Run::Purpose::rehearsal; }

std::vector<Tensor> HostContext::compute(const std::string& name,
                                         const std::vector<Tensor>& operands,
                                         Computation::Tracer tracer) const {
  Computation& computation = block_.computation(node(), name, operands.size(), std::move(tracer));
  return frame_.run.launch(computation, name, operands);
}

}  // namespace roost::onnx
