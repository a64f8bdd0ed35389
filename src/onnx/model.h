#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "roost/session.h"

namespace roost::onnx {

struct GraphDef;
struct Metadata;
struct PortDef;
struct Supplies;

/// A model that has been read and checked: its structure is sound and every op is known.
class Model {
 public:
  /// Large tensors stay in their files, and are read whenever a plan needs them.
  static Model read(const std::filesystem::path& path, const Supplies& supplies);
  /// Copies the bytes.
  static Model read(std::span<const std::byte> bytes, const Supplies& supplies);

  /// What a feed must supply, and the initializers that it may override.
  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& overridable_inputs() const;
  const std::vector<ValueInfo>& outputs() const;

  /// Builds the outputs at these positions. `inputs` follows inputs() and then
  /// overridable_inputs(), where an absent value means the initializer. Thread-safe. Raises a Cut
  /// if the model has to run in segments.
  ///
  /// With `pads_on_left`, the batch is of unrelated streams, and every entry of a KV cache ends at
  /// its last key. Ops that would write inside the past then append to it, and ranges that dynamic
  /// quantization would take over the batch are taken for each token.
  Values lower(Graph& graph, std::span<const std::optional<Value>> inputs,
               std::span<const int> outputs, bool pads_on_left = false) const;

  Metadata metadata() const;
  /// Where its external data is stored.
  const std::vector<std::filesystem::path>& data_files() const;

  const GraphDef& graph() const;
  /// With another graph, which is checked and resolved already and has the same inputs.
  Model with_graph(GraphDef graph) const;
  /// `index` counts as in `lower`.
  const PortDef& input_port(int index) const;

 private:
  struct State;
  explicit Model(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

}  // namespace roost::onnx
