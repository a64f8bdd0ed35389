// Control flow that no single plan holds. Each trip replays the body's plans.
#include <algorithm>
#include <array>
#include <limits>

#include "graph/build.h"
#include "roost/cancel.h"
#include "runtime/host_ops/host_ops.h"
#include "runtime/host_ops/join.h"

namespace roost::segments {
namespace {

Data if_op(const HostContext& op) {
  return op.run(op.subgraph(op.read_integer(0) != 0 ? "then_branch" : "else_branch", 0), {});
}

// The axes whose sizes differ. Once a size has changed, later plans take it as a symbol.
std::uint64_t changed_axes(const Tensor* before, const Tensor* after) {
  if (before == nullptr || after == nullptr || before->shape().size() != after->shape().size()) {
    return Datum::kAllAxes;
  }
  std::uint64_t axes = 0;
  for (std::size_t axis = 0; axis < after->shape().size(); ++axis) {
    if (before->shape()[axis] != after->shape()[axis]) axes |= std::uint64_t{1} << (axis % 64);
  }
  return axes;
}

std::uint64_t without_axis(std::uint64_t axes, int axis) {
  const std::uint64_t below = (std::uint64_t{1} << axis) - 1;
  return (axes & below) | (axes >> 1U & ~below);
}

std::uint64_t with_axis(std::uint64_t axes, int axis) {
  const std::uint64_t below = (std::uint64_t{1} << axis) - 1;
  return (axes & below) | (below + 1) | (axes & ~below) << 1U;
}

// What the trips of a body hand to one another, and what they leave behind.
class Trips {
 public:
  // The body's outputs from `first` on are the carried values, and then the scan outputs.
  Trips(const onnx::GraphDef& body, std::size_t first, Data initial)
      : body_(body), first_(first), carried_(std::move(initial)) {
    if (body.outputs.size() < first + carried_.size()) {
      fail("its body has {} outputs, but needs {}", body.outputs.size(), first + carried_.size());
    }
    for (Datum& datum : carried_) datum.fed = false;
    scanned_.resize(body.outputs.size() - first - carried_.size());
  }

  const Data& carried() const { return carried_; }
  std::size_t scan_count() const { return scanned_.size(); }

  void record(Data& results) {
    CancelScope::check();
    auto result = results.begin() + static_cast<std::ptrdiff_t>(first_);
    for (Datum& datum : carried_) {
      result->dynamic |= datum.dynamic | changed_axes(datum.tensor(), result->tensor());
      result->fed = false;
      datum = std::move(*result++);
    }
    for (Scanned& scanned : scanned_) {
      if (result->tensor() == nullptr) fail("a scan output is not a tensor");
      scanned.parts.push_back(*result->tensor());
      scanned.type = result->type;
      scanned.dynamic |= result++->dynamic;
    }
  }

  // With no trip, a scan output that the body does not declare takes the dtype and the shape that a
  // first trip would have given.
  void rehearse(const Data& arguments, const HostContext& op) {
    const auto is_declared = [](const onnx::PortDef& port) {
      return port.element_code != 0 && port.shape;
    };
    if (std::all_of(body_.outputs.end() - std::ssize(scanned_), body_.outputs.end(), is_declared)) {
      return;
    }
    if (const std::optional<Data> results = op.rehearse(body_, arguments)) take_examples(*results);
  }

  void take_examples(const Data& results) {
    auto result = results.end() - std::ssize(scanned_);
    for (Scanned& scanned : scanned_) scanned.example = *result++;
  }

  Datum stacked(std::size_t index, std::int64_t axis, bool reversed, const HostContext& op) {
    Scanned& scanned = scanned_[index];
    if (scanned.parts.empty()) {
      return none_of(body_.outputs[first_ + carried_.size() + index], scanned.example, axis);
    }
    if (reversed) std::reverse(scanned.parts.begin(), scanned.parts.end());
    const Tensor all = join(scanned.parts, axis, Along::new_axis, op);
    return {all, scanned.type,
            with_axis(scanned.dynamic, checked_axis(axis, static_cast<int>(all.shape().size())))};
  }

 private:
  struct Scanned {
    std::vector<Tensor> parts;
    const onnx::ElementType* type = nullptr;
    std::uint64_t dynamic = 0;
    Datum example;
  };

  static Datum none_of(const onnx::PortDef& port, const Datum& example, std::int64_t axis) {
    const onnx::ElementType* type = port.element_code != 0 ? &onnx::element_type(port.element_code)
                                                           : &onnx::element_type(DType::float32);
    Shape shape;
    if (const Tensor* known = example.tensor()) {
      type = example.type != nullptr ? example.type : &onnx::element_type(known->dtype());
      shape = known->shape();
    } else if (port.shape) {
      for (const DeclaredDim& dim : *port.shape) {
        const auto* size = std::get_if<std::int64_t>(&dim);
        shape.push_back(size != nullptr ? *size : 0);
      }
    } else {
      axis = 0;
    }
    const int rank = static_cast<int>(shape.size()) + 1;
    shape.insert(shape.begin() + checked_axis(axis, rank), 0);
    return {tensor(&rank, type->dtype, shape, host_device()), type};
  }

  const onnx::GraphDef& body_;
  std::size_t first_;
  Data carried_;
  std::vector<Scanned> scanned_;
};

Data inputs_between(const HostContext& op, int begin, int end) {
  Data data;
  for (int index = begin; index < end; ++index) data.push_back(op.input(index));
  return data;
}

// As in onnxruntime, a body that declares any axis for its counter or its condition gets one.
template <class Element>
Datum one_number(Element value, const onnx::PortDef& port) {
  const Shape shape(port.shape && !port.shape->empty() ? 1 : 0, 1);
  return {tensor(&value, dtype_of<Element>(), shape, host_device()), nullptr, 0};
}

Data loop(const HostContext& op) {
  const onnx::GraphDef& body = op.subgraph("body", std::max(op.input_count(), 2));
  std::int64_t most =
      op.has_input(0) ? op.read_integer(0) : std::numeric_limits<std::int64_t>::max();
  // On the values of a rehearsal, it might never end.
  if (op.is_rehearsal()) most = std::min<std::int64_t>(most, 1);
  bool goes_on = !op.has_input(1) || op.read_integer(1) != 0;
  Trips trips(body, 1, inputs_between(op, 2, op.input_count()));
  const Datum yes = one_number(true, body.inputs[1]);
  const auto arguments_of = [&](std::int64_t trip) {
    Data arguments = {one_number(trip, body.inputs[0]), yes};
    arguments.insert(arguments.end(), trips.carried().begin(), trips.carried().end());
    return arguments;
  };
  if (!goes_on || most <= 0) trips.rehearse(arguments_of(0), op);
  for (std::int64_t trip = 0; goes_on && trip < most; ++trip) {
    Data results = op.run_deciding(body, arguments_of(trip));
    trips.record(results);
    goes_on = op.read_integer(results.front(), body.outputs.front().name) != 0;
  }
  Data outputs = trips.carried();
  for (std::size_t i = 0; i < trips.scan_count(); ++i) {
    outputs.push_back(trips.stacked(i, 0, false, op));
  }
  return outputs;
}

// An attribute with an integer for each of `count` values, or else zeros.
onnx::Ints one_each(const HostContext& op, std::string_view name, std::size_t count) {
  onnx::Ints list = op.attribute(name, onnx::Ints(count));
  if (list.size() != count) fail("\"{}\" has {} entries, not {}", name, list.size(), count);
  return list;
}

// A tensor of which each trip takes one position.
class Sliced {
 public:
  Sliced(const Datum& datum, std::int64_t axis, const HostContext& op)
      : whole_(placed(datum, op)),
        axis_(checked_axis(axis, static_cast<int>(whole_.shape().size()))),
        type_(datum.type),
        dynamic_(without_axis(datum.dynamic, axis_)) {}

  std::int64_t length() const { return whole_.shape()[axis_]; }
  /// With a length of 0, zeros stand in for it.
  Datum at(std::int64_t position) const {
    if (length() == 0) {
      Shape shape = whole_.shape();
      shape.erase(shape.begin() + axis_);
      if (whole_.dtype() == DType::string) return {};
      return {host_zeros(whole_.dtype(), shape), type_, dynamic_};
    }
    return {whole_.select(axis_, position), type_, dynamic_};
  }

 private:
  static Tensor placed(const Datum& datum, const HostContext& op) {
    const Tensor* tensor = datum.tensor();
    if (tensor == nullptr) fail("only a tensor can be scanned");
    return op.on_device(*tensor, "a scanned input");
  }

  Tensor whole_;
  int axis_;
  const onnx::ElementType* type_;
  std::uint64_t dynamic_;
};

std::vector<Sliced> sliced(const Data& data, const onnx::Ints& axes, const HostContext& op) {
  std::vector<Sliced> all;
  for (std::size_t i = 0; i < data.size(); ++i) {
    if (all.emplace_back(data[i], axes[i], op).length() != all.front().length()) {
      fail("it scans lengths of both {} and {}", all.front().length(), all.back().length());
    }
  }
  return all;
}

// `inputs` holds the states, and then what is scanned.
Data scan_once(const HostContext& op, const Data& inputs) {
  const onnx::GraphDef& body = op.subgraph("body", inputs.size());
  const std::int64_t count = op.count("num_scan_inputs");
  if (count > std::ssize(inputs)) fail("it scans {} of {} inputs", count, inputs.size());
  const onnx::Ints backward =
      one_each(op, op.opset() < 9 ? "directions" : "scan_input_directions", count);
  const std::vector<Sliced> sources =
      sliced({inputs.end() - count, inputs.end()}, one_each(op, "scan_input_axes", count), op);
  Trips trips(body, 0, {inputs.begin(), inputs.end() - count});
  const onnx::Ints axes = one_each(op, "scan_output_axes", trips.scan_count());
  const onnx::Ints reversed = one_each(op, "scan_output_directions", trips.scan_count());
  const auto arguments_of = [&](std::int64_t trip) {
    Data arguments = trips.carried();
    for (std::size_t i = 0; i < sources.size(); ++i) {
      arguments.push_back(sources[i].at(backward[i] != 0 ? -1 - trip : trip));
    }
    return arguments;
  };
  if (sources.front().length() == 0) trips.rehearse(arguments_of(0), op);
  for (std::int64_t trip = 0; trip < sources.front().length(); ++trip) {
    Data results = op.run(body, arguments_of(trip));
    trips.record(results);
  }
  Data outputs = trips.carried();
  for (std::size_t i = 0; i < trips.scan_count(); ++i) {
    outputs.push_back(trips.stacked(i, axes[i], reversed[i] != 0, op));
  }
  return outputs;
}

// Scans the first `length` steps alone. Zeros fill what it gives up to the whole length.
Data scan_part(const HostContext& op, Data inputs, std::int64_t length) {
  const std::size_t states = inputs.size() - op.count("num_scan_inputs");
  std::int64_t steps = 0;
  for (std::size_t i = states; i < inputs.size(); ++i) {
    steps = Sliced(inputs[i], 0, op).length();
    if (length < 0 || length > steps) {
      fail("sequence_lens holds {}, but there are {} steps", length, steps);
    }
    inputs[i].value = inputs[i].tensor()->slice(0, {0, length});
  }
  Data outputs = scan_once(op, inputs);
  for (std::size_t i = states; i < outputs.size(); ++i) {
    const Tensor& given = *outputs[i].tensor();
    Shape rest = given.shape();
    rest[0] = steps - length;
    const std::array parts = {given, host_zeros(given.dtype(), rest)};
    outputs[i].value = join(parts, 0, Along::existing_axis, op);
  }
  return outputs;
}

// In opset 8 every value has a batch axis in front, and each of its rows is scanned by itself.
Data scan_batch(const HostContext& op) {
  const Data inputs = inputs_between(op, 1, op.input_count());
  if (op.count("num_scan_inputs") > std::ssize(inputs)) fail("it has too little to scan");
  const std::vector<Sliced> batch = sliced(inputs, onnx::Ints(inputs.size()), op);
  const std::int64_t count = batch.front().length();
  const std::optional<Tensor> lengths = op.has_input(0) ? std::optional(op.read(0)) : std::nullopt;
  if (lengths && (lengths->dtype() != DType::int64 || lengths->shape() != Shape{count})) {
    fail("sequence_lens must be int64 [{}], but is {} {}", count, name_of(lengths->dtype()),
         to_string(lengths->shape()));
  }
  Trips rows(op.subgraph("body", inputs.size()), 0, {});
  const auto scan_row = [&](std::int64_t row) {
    Data own;
    for (const Sliced& input : batch) own.push_back(input.at(row));
    if (!lengths || count == 0) return scan_once(op, own);
    return scan_part(op, own, op.read_integer({lengths->select(0, row)}, "sequence_lens"));
  };
  if (count == 0) rows.take_examples(scan_row(0));
  for (std::int64_t row = 0; row < count; ++row) {
    Data results = scan_row(row);
    rows.record(results);
  }
  Data outputs;
  for (std::size_t i = 0; i < rows.scan_count(); ++i) {
    outputs.push_back(rows.stacked(i, 0, false, op));
  }
  return outputs;
}

Data scan_op(const HostContext& op) {
  return op.opset() < 9 ? scan_batch(op) : scan_once(op, inputs_between(op, 0, op.input_count()));
}

}  // namespace

std::vector<HostOp> host_control_flow_ops() {
  return {{"If", if_op}, {"Loop", loop}, {"Scan", scan_op}};
}

}  // namespace roost::segments
