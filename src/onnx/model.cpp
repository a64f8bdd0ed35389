#include "onnx/model.h"

#include "onnx/cut.h"
#include "onnx/reader/metadata.h"
#include "onnx/reader/parse.h"
#include "onnx/reader/structure.h"
#include "onnx/resolve.h"
#include "onnx/scope.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

ValueInfo describe(const PortDef& port, std::string_view role) {
  try {
    switch (port.kind) {
      case PortDef::Kind::tensor: break;
      case PortDef::Kind::undeclared: fail("its type is not declared");
      case PortDef::Kind::other:
        fail("it is not a dense tensor, a map, a sequence of either or an optional");
    }
    if (port.key_code) {
      const ElementType& keys = element_type(*port.key_code);
      if (keys.dtype != DType::int64 && keys.dtype != DType::string) {
        fail("the keys of a map must be int64 or strings, not {}", keys.name);
      }
      return {port.name,     element_type(port.element_code).dtype,
              std::nullopt,  port.sequence,
              port.optional, keys.dtype};
    }
    return {port.name, element_type(port.element_code).dtype, port.shape, port.sequence,
            port.optional};
  } catch (const Error& error) {
    fail("{} \"{}\": {}", role, port.name, error.what());
  }
}

// Exporters leave the types of outputs out, and lowering does not need them.
ValueInfo describe_output(const PortDef& port) {
  const bool untyped = port.kind == PortDef::Kind::undeclared ||
                       (port.kind == PortDef::Kind::tensor && port.element_code == 0);
  return untyped ? ValueInfo{port.name, DType::float32, port.shape, port.sequence, port.optional}
                 : describe(port, "output");
}

}  // namespace

struct Model::State {
  explicit State(Source source)
      : message(source.model()),
        definition(parse_model(source)),
        data_files(source.data_files().begin(), source.data_files().end()) {
    check_structure(definition);
    resolve_ops(definition);
    const GraphDef& graph = definition.graph;
    std::vector<int> overridable_positions;
    for (int position = 0; position < std::ssize(graph.inputs); ++position) {
      const PortDef& port = graph.inputs[position];
      const bool has_default = graph.initializers.contains(port.name);
      (has_default ? overridable_inputs : inputs).push_back(describe(port, "input"));
      (has_default ? overridable_positions : input_positions).push_back(position);
    }
    input_positions.insert(input_positions.end(), overridable_positions.begin(),
                           overridable_positions.end());
    for (const PortDef& port : graph.outputs) outputs.push_back(describe_output(port));
  }

  Bytes message;
  ModelDef definition;
  std::vector<std::filesystem::path> data_files;
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> overridable_inputs;
  std::vector<ValueInfo> outputs;
  /// Where each of `inputs`, and then of `overridable_inputs`, stands among the graph's inputs.
  std::vector<int> input_positions;
  /// The model that this one was made from, whose functions its nodes call.
  std::shared_ptr<const State> origin;
};

Model Model::read(const std::filesystem::path& path, const Supplies& supplies) {
  try {
    return Model(std::make_shared<const State>(Source::of_model_file(path, supplies)));
  } catch (const Error& error) {
    fail("cannot load \"{}\": {}", path.string(), error.what());
  }
}

Model Model::read(std::span<const std::byte> bytes, const Supplies& supplies) {
  try {
    const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return Model(std::make_shared<const State>(Source::of_copy(text, supplies)));
  } catch (const Error& error) {
    fail("cannot load the model from bytes: {}", error.what());
  }
}

const std::vector<ValueInfo>& Model::inputs() const { return state_->inputs; }
const std::vector<ValueInfo>& Model::overridable_inputs() const {
  return state_->overridable_inputs;
}
const std::vector<ValueInfo>& Model::outputs() const { return state_->outputs; }

Metadata Model::metadata() const { return parse_metadata(state_->message.data); }

const std::vector<std::filesystem::path>& Model::data_files() const { return state_->data_files; }

const GraphDef& Model::graph() const { return state_->definition.graph; }

Model Model::with_graph(GraphDef graph) const {
  const auto state = std::make_shared<State>(*state_);
  state->origin = state_;
  state->definition.graph = std::move(graph);
  state->outputs.clear();
  for (const PortDef& port : state->definition.graph.outputs) {
    state->outputs.push_back(describe_output(port));
  }
  return Model(state);
}

const PortDef& Model::input_port(int index) const {
  return graph().inputs[state_->input_positions.at(index)];
}

Values Model::lower(Graph& graph, std::span<const std::optional<Value>> inputs,
                    std::span<const int> outputs, bool pads_on_left) const {
  const GraphDef& definition = state_->definition.graph;
  Trace trace{.graph = graph, .pads_on_left = pads_on_left};
  Scope scope(trace, definition, nullptr, nullptr);
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) continue;
    const int position = state_->input_positions.at(i);
    const ElementType& type = element_type(definition.inputs[position].element_code);
    scope.bind_input(position, {*inputs[i], type});
  }
  Values values;
  for (const Item& item : scope.lower(outputs)) {
    if (!item.tensor || item.on_host) throw Cut();
    values.push_back(*item.tensor);
  }
  return values;
}

}  // namespace roost::onnx
