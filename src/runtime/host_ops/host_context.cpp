#include "runtime/host_ops/host_context.h"

#include <algorithm>
#include <deque>

#include "onnx/scope.h"
#include "roost/cancel.h"
#include "runtime/host_ops/host_ops.h"
#include "tensor/scalar.h"

namespace roost::segments {
namespace {

onnx::Names names_of(const std::vector<onnx::PortDef>& ports) {
  onnx::Names names;
  for (const onnx::PortDef& port : ports) names.push_back(port.name);
  return names;
}

void fill_empty_axes(Datum& datum) {
  const Tensor* tensor = datum.tensor();
  if (tensor == nullptr || tensor->size() != 0 || tensor->dtype() == DType::string) return;
  Shape shape = tensor->shape();
  std::replace(shape.begin(), shape.end(), 0, 1);
  datum.value = host_zeros(tensor->dtype(), shape);
}

}  // namespace

HostContext::HostContext(const onnx::NodeDef& node, SegmentedGraph& graph, HostNodeCache& cache,
                         Frame& frame)
    : onnx::NodeView(node, frame.outline.call()), graph_(graph), cache_(cache), frame_(frame) {}

const Device& HostContext::device() const { return graph_.setting().device; }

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
  return graph_.value(name_of_input(index), frame_, SegmentedGraph::Place::device);
}

Tensor HostContext::tensor(int index) const {
  const Datum datum = input(index);
  if (datum.tensor() == nullptr) fail("input {} must be a tensor", index);
  return *datum.tensor();
}

Sequence HostContext::sequence(int index) const {
  Datum datum = input(index);
  if (datum.sequence() == nullptr) fail("input {} must be a sequence", index);
  return std::get<Sequence>(std::move(datum.value));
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
  return read(graph_.value(name, frame_, SegmentedGraph::Place::host), name);
}

std::int64_t HostContext::read_integer(int index) const {
  const std::string& name = name_of_input(index);
  return read_integer(graph_.value(name, frame_, SegmentedGraph::Place::host), name);
}

std::int64_t HostContext::read_integer(const Datum& datum, std::string_view name) const {
  const Tensor tensor = read(datum, name);
  if (tensor.size() != 1 || (!is_integer(tensor.dtype()) && tensor.dtype() != DType::boolean)) {
    fail("\"{}\" must hold one integer or bool, but is {} {}", name, name_of(tensor.dtype()),
         to_string(tensor.shape()));
  }
  return load_scalar(tensor.dtype(), tensor.bytes().data()).integer;
}

SegmentedGraph& HostContext::segmented(const onnx::GraphDef& graph) const {
  const std::lock_guard lock(cache_.mutex);
  if (const auto known = cache_.subgraphs.find(&graph); known != cache_.subgraphs.end()) {
    return known->second;
  }
  const bool is_call = node().function != nullptr;
  return cache_.subgraphs
      .try_emplace(&graph, graph_.setting(), graph, names_of(graph.inputs), names_of(graph.outputs),
                   is_call ? nullptr : &frame_.outline, is_call ? this : frame_.outline.call())
      .first->second;
}

Data HostContext::run(const onnx::GraphDef& graph, Data arguments) const {
  return segmented(graph).run(std::move(arguments), &frame_, frame_.run);
}

Data HostContext::run_deciding(const onnx::GraphDef& graph, Data arguments) const {
  return segmented(graph).run(std::move(arguments), &frame_, frame_.run,
                              SegmentedGraph::Place::host);
}

// A loop often makes no trip because what it indexes is empty, so the second try fills such values.
std::optional<Data> HostContext::rehearse(const onnx::GraphDef& graph,
                                          const Data& arguments) const {
  Run run{.is_rehearsal = true};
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
      return segmented(graph).run(given, &frames.front(), run);
    } catch (const Error&) {
      CancelScope::check();
    }
  }
  return std::nullopt;
}

bool HostContext::is_rehearsal() const { return frame_.run.is_rehearsal; }

std::vector<Tensor> HostContext::compute(const std::string& name,
                                         const std::vector<Tensor>& operands, Tracer tracer) const {
  return compute_on(device(), name, operands, std::move(tracer));
}

std::vector<Tensor> HostContext::compute_node(
    const std::vector<std::optional<Tensor>>& operands) const {
  std::vector<Tensor> given;
  std::vector<const std::string*> names;
  std::string title = node().label() + " of";
  for (int i = 0; i < std::ssize(operands); ++i) {
    if (!operands[i]) continue;
    given.push_back(*operands[i]);
    names.push_back(&name_of_input(i));
    title += fmt::format(" \"{}\"", name_of_input(i));
  }
  const auto trace = [names, node = &node(), outline = &frame_.outline](Graph& graph,
                                                                        const Values& inputs) {
    onnx::Trace shared{graph};
    onnx::Scope scope(shared, outline->graph(), nullptr, outline->call());
    for (const std::string& name : node->inputs) scope.bind(name, {});
    for (std::size_t i = 0; i < names.size(); ++i) scope.bind(*names[i], inputs[i]);
    Values results;
    for (const onnx::Item& item : scope.lower_alone(*node)) results.push_back(item.tensor.value());
    return results;
  };
  return compute_on(host_device(), title, given, trace);
}

std::vector<Tensor> HostContext::compute_on(const Device& device, const std::string& name,
                                            const std::vector<Tensor>& operands,
                                            Tracer tracer) const {
  std::unique_lock lock(cache_.mutex);
  std::optional<Program>& program = cache_.programs[name];
  if (!program) {
    std::vector<ProgramInput> inputs;
    while (inputs.size() < operands.size()) {
      inputs.push_back({fmt::format("operand {}", inputs.size())});
    }
    program.emplace(device, graph_.setting().options, std::move(inputs), std::move(tracer));
  }
  lock.unlock();
  return frame_.run.launch(*program, name, operands);
}

}  // namespace roost::segments
