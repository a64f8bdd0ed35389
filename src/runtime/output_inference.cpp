#include "runtime/output_inference.h"

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "onnx/definitions.h"
#include "roost/error.h"
#include "runtime/session_state.h"
#include "runtime/shape_lowering.h"

namespace roost {
namespace {

using AxisSizes = std::map<std::string, std::int64_t>;
using Axes = std::vector<DeclaredDim>;

// A lowering holds only for sizes near its own, so what is reported must hold at each of these
// that the model takes. The ends find slices that are clamped.
constexpr std::array<std::int64_t, 4> kProbedSizes = {64, 224, 1, 1 << 16};

struct Symbol {
  Dim dim;
  DeclaredDim name;
};

bool is_untyped(const onnx::PortDef& port) { return port.element_code == 0; }

// Nothing if an input declares no rank.
std::optional<std::vector<Axes>> input_axes(const Session& session, const AxisSizes& sizes) {
  std::vector<Axes> shapes;
  for (const ValueInfo& input : session.inputs()) {
    if (!input.shape) return std::nullopt;
    for (DeclaredDim& axis : shapes.emplace_back(*input.shape)) {
      const auto* name = std::get_if<std::string>(&axis);
      if (name != nullptr && sizes.contains(*name)) axis = sizes.at(*name);
    }
  }
  return shapes;
}

// One lowering, with every dynamic axis of the same size.
class Probe {
 public:
  Probe(const Session& session, const std::vector<Axes>& inputs, std::int64_t size) : size_(size) {
    std::vector<Dims> shapes;
    for (const Axes& axes : inputs) {
      Dims& shape = shapes.emplace_back();
      for (const DeclaredDim& axis : axes) shape.push_back(dim_of(axis));
    }
    lowering_ = lower_for_shapes(session.state().model(), shapes, guards_);
  }

  bool has_symbols() const { return !symbols_.empty(); }
  std::int64_t size() const { return size_; }
  const Value& output(std::size_t index) const { return lowering_.outputs[index]; }

  /// The name of the inputs' axis that this is, if there is just one.
  DeclaredDim name_of(const Dim& dim) {
    std::set<DeclaredDim> names;
    for (const Symbol& symbol : symbols_) {
      if (guards_.resolve(symbol.dim) == guards_.resolve(dim)) names.insert(symbol.name);
    }
    return names.size() == 1 ? *names.begin() : DeclaredDim();
  }

 private:
  Dim dim_of(const DeclaredDim& axis) {
    if (const auto* fixed = std::get_if<std::int64_t>(&axis)) return *fixed;
    for (const Symbol& symbol : symbols_) {
      if (std::holds_alternative<std::string>(axis) && symbol.name == axis) return symbol.dim;
    }
    symbols_.push_back({guards_.add_symbol(size_), axis});
    return symbols_.back().dim;
  }

  std::int64_t size_;
  Guards guards_;
  std::vector<Symbol> symbols_;
  ShapeLowering lowering_;
};

using Probes = std::vector<std::unique_ptr<Probe>>;

Probes probe(const Session& session, const std::vector<Axes>& inputs) {
  Probes probes;
  for (const std::int64_t size : kProbedSizes) {
    try {
      probes.push_back(std::make_unique<Probe>(session, inputs, size));
    } catch (const Error&) {
      continue;  // A model need not take this size, and one that runs in segments takes none.
    }
    if (!probes.back()->has_symbols()) break;
  }
  return probes;
}

DeclaredDim inferred_axis(const Probes& probes, std::size_t output, std::size_t axis) {
  Probe& first = *probes.front();
  if (probes.size() == 1 && first.has_symbols()) return {};
  const Dim& dim = first.output(output).shape()[axis];
  bool is_constant = true;
  bool is_input_axis = true;
  for (const auto& each : probes) {
    const std::int64_t size = each->output(output).shape()[axis].hint();
    is_constant = is_constant && size == dim.hint();
    is_input_axis = is_input_axis && size == each->size();
  }
  if (is_constant) return dim.hint();
  return is_input_axis ? first.name_of(dim) : DeclaredDim();
}

// A declared size always stays, and a declared name gives way only to a size.
void fill_in_shape(ValueInfo& info, const Probes& probes, std::size_t output) {
  const std::size_t rank =
      info.shape ? info.shape->size() : probes[0]->output(output).shape().size();
  for (const auto& each : probes) {
    if (each->output(output).shape().size() != rank) return;
  }
  if (!info.shape) info.shape.emplace(rank);
  for (std::size_t axis = 0; axis < rank; ++axis) {
    DeclaredDim& declared = (*info.shape)[axis];
    const DeclaredDim inferred = inferred_axis(probes, output, axis);
    const bool is_better = std::holds_alternative<std::monostate>(declared) ||
                           (std::holds_alternative<std::string>(declared) &&
                            std::holds_alternative<std::int64_t>(inferred));
    if (is_better) declared = inferred;
  }
}

// Each axis is a size, or is named as an input's is.
bool is_complete(const ValueInfo& output, const std::vector<Axes>& inputs) {
  const auto is_known = [&](const DeclaredDim& axis) {
    if (!std::holds_alternative<std::string>(axis))
      return std::holds_alternative<std::int64_t>(axis);
    return std::any_of(inputs.begin(), inputs.end(), [&](const Axes& axes) {
      return std::find(axes.begin(), axes.end(), axis) != axes.end();
    });
  };
  return output.shape && std::all_of(output.shape->begin(), output.shape->end(), is_known);
}

}  // namespace

bool has_untyped_outputs(const Session& session) {
  const std::vector<onnx::PortDef>& ports = session.state().model().graph().outputs;
  return std::any_of(ports.begin(), ports.end(), is_untyped);
}

std::vector<ValueInfo> infer_outputs(const Session& session, const AxisSizes& axis_sizes) {
  std::vector<ValueInfo> outputs = session.outputs();
  const std::optional<std::vector<Axes>> inputs = input_axes(session, axis_sizes);
  if (!inputs || !session.state().feeds().takes_only_numeric_tensors()) return outputs;
  const auto needs_nothing = [&](const ValueInfo& output) { return is_complete(output, *inputs); };
  if (!has_untyped_outputs(session) && std::all_of(outputs.begin(), outputs.end(), needs_nothing)) {
    return outputs;
  }
  const Probes probes = probe(session, *inputs);
  for (std::size_t i = 0; i < outputs.size() && !probes.empty(); ++i) {
    if (is_untyped(session.state().model().graph().outputs[i])) {
      outputs[i].dtype = probes[0]->output(i).dtype();
    }
    fill_in_shape(outputs[i], probes, i);
  }
  return outputs;
}

}  // namespace roost
