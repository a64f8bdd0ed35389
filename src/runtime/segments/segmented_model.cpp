#include "runtime/segments/segmented_model.h"

#include <random>
#include <unordered_set>

#include "runtime/segments/segmented_graph.h"
#include "tensor/tensor_state.h"

namespace roost::segments {
namespace {

std::uint64_t fresh_entropy() {
  std::random_device source;
  return std::uint64_t{source()} << 32U | source();
}

Datum fed_datum(const onnx::PortDef& port, const AnyValue& value) {
  Datum datum{{}, &onnx::element_type(port.element_code), Datum::kAllAxes, true};
  if (const auto* tensor = std::get_if<Tensor>(&value)) datum.value = *tensor;
  if (const auto* list = std::get_if<std::vector<Tensor>>(&value)) datum.value = Sequence(*list);
  if (const auto* maps = std::get_if<Maps>(&value)) datum.value = *maps;
  if (!port.shape || port.sequence) return datum;
  for (std::size_t axis = 0; axis < port.shape->size(); ++axis) {
    if (std::holds_alternative<std::int64_t>((*port.shape)[axis])) {
      datum.dynamic &= ~(std::uint64_t{1} << axis);
    }
  }
  return datum;
}

AnyValue value_of(const Datum& datum) {
  if (const Tensor* tensor = datum.tensor()) return *tensor;
  if (const Sequence* sequence = datum.sequence()) return sequence->tensors();
  if (const auto* maps = std::get_if<Maps>(&datum.value)) return *maps;
  return {};
}

std::span<Tensor> tensors_in(AnyValue& value) {
  if (auto* tensor = std::get_if<Tensor>(&value)) return {tensor, 1};
  if (auto* sequence = std::get_if<std::vector<Tensor>>(&value)) return *sequence;
  if (auto* maps = std::get_if<Maps>(&value)) return {&maps->values, 1};
  return {};
}

}  // namespace

SegmentedModel::SegmentedModel(const onnx::Model& model, const Device& device,
                               const ProgramOptions& options, std::span<const int> inputs,
                               std::span<const int> outputs)
    : setting_{model, device, options, fresh_entropy()} {
  onnx::Names input_names;
  for (const int input : inputs) {
    input_names.push_back(inputs_.emplace_back(&model.input_port(input))->name);
  }
  for (const int output : outputs) outputs_.push_back(model.outputs()[output].name);
  graph_ = std::make_unique<SegmentedGraph>(setting_, model.graph(), std::move(input_names),
                                            outputs_, nullptr, nullptr);
}

SegmentedModel::~SegmentedModel() = default;

std::vector<AnyValue> SegmentedModel::run(std::span<const AnyValue> feed, Run run) const {
  Data arguments;
  std::unordered_set<const Buffer*> lent;
  for (std::size_t i = 0; i < feed.size(); ++i) {
    AnyValue value = feed[i];
    arguments.push_back(fed_datum(*inputs_[i], value));
    for (const Tensor& tensor : tensors_in(value)) {
      // A view of the caller's array is read-only to us, but not to the caller.
      const Buffer& buffer = *tensor.state().buffer;
      if (buffer.borrowed() || buffer.read_only()) lent.insert(&buffer);
    }
  }
  std::vector<AnyValue> results;
  for (const Datum& result : graph_->run(std::move(arguments), nullptr, run)) {
    AnyValue value = value_of(result);
    for (Tensor& tensor : tensors_in(value)) {
      if (tensor.dtype() == DType::string) continue;
      if (tensor.device() != setting_.device) {
        tensor = run.upload(tensor, outputs_[results.size()], setting_.device);
      } else if (lent.contains(tensor.state().buffer.get())) {
        tensor = tensor.copy();
      }
    }
    results.push_back(std::move(value));
  }
  return results;
}

}  // namespace roost::segments
