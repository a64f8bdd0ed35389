#include "runtime/row_analysis.h"

#include "onnx/cut.h"
#include "onnx/definitions.h"
#include "passes/independent_rows.h"
#include "runtime/session_state.h"
#include "runtime/shape_lowering.h"
#include "tensor/fail.h"

namespace roost {
namespace {

constexpr int kRowSymbol = 0;
/// Lowering treats a size of 1 specially.
constexpr std::int64_t kRowHint = 2;

bool is_fixed(const ValueInfo& input, std::size_t axis) {
  return input.shape && axis < input.shape->size() &&
         std::holds_alternative<std::int64_t>((*input.shape)[axis]);
}

}  // namespace

RowAnalysis::RowAnalysis(const Session& session, const std::vector<Shape>& shapes,
                         std::int64_t most_rows)
    : most_rows_(most_rows) {
  const std::vector<ValueInfo>& inputs = session.inputs();
  if (shapes.size() != inputs.size()) {
    fail("{} shapes were given for {} inputs", shapes.size(), inputs.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (shapes[i].empty() || is_fixed(inputs[i], 0)) {
      obstacle_ = fmt::format("\"{}\" has no dynamic first axis", inputs[i].name);
    }
  }
  const bool is_hopeless = !obstacle_.empty();
  // A proof with symbols serves other sizes too, but some reshapes keep rows apart only for these
  // sizes. So an obstacle is never general, and one client's mistake decides for no other.
  for (const bool general : {true, false}) {
    guards_ = {};
    shapes_.clear();
    const Dim rows = guards_.add_symbol(kRowHint);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      Dims& shape = shapes_.emplace_back(to_dims(shapes[i]));
      if (!shape.empty()) shape[0] = rows;
      for (std::size_t axis = 1; general && axis < shape.size(); ++axis) {
        if (!is_fixed(inputs[i], axis)) shape[axis] = guards_.add_symbol(shape[axis].hint());
      }
    }
    const bool has_other_symbols = guards_.symbol_hints().size() > 1;
    if (!is_hopeless) obstacle_ = find_obstacle(session);
    if (obstacle_.empty() || !has_other_symbols) break;
  }
}

std::string RowAnalysis::find_obstacle(const Session& session) {
  if (!session.state().feeds().takes_only_numeric_tensors()) {
    return "it takes strings, which the host handles";
  }
  try {
    const ShapeLowering lowering =
        lower_for_shapes(session.state().model(), shapes_, guards_, kRowSymbol);
    Graph& graph = *lowering.graph;
    // No guard stands for a condition, so the sizes that decide it are fixed.
    for (const Graph::Condition& condition : graph.conditions()) graph.fix(condition.value);

    if (const Dim rows = shapes_.empty() ? Dim() : guards_.resolve(shapes_[0][0]);
        rows.as_symbol()) {
      if (const std::optional<Value> mixed = find_mixed_rows(lowering.outputs, rows)) {
        return fmt::format("rows may depend on one another at node \"{}\"",
                           graph.origin_name(mixed->node().origin));
      }
      if (holds_for_all_rows(guards_.symbol_hints())) return {};
    }
    return "its shapes or branches differ with the number of rows";
  } catch (const onnx::Cut& cut) {
    const std::string node = cut.node != nullptr ? cut.node->label() : "a node";
    return fmt::format("it runs in segments, since {} needs the host", node);
  } catch (const Error& error) {
    return error.what();
  }
}

bool RowAnalysis::holds_for_all_rows(Shape symbols) const {
  for (symbols[kRowSymbol] = 1; symbols[kRowSymbol] <= most_rows_; ++symbols[kRowSymbol]) {
    if (!guards_.hold(symbols)) return false;
  }
  return true;
}

bool RowAnalysis::covers(const std::vector<Shape>& shapes) const {
  if (shapes.size() != shapes_.size()) return false;
  Shape symbols = guards_.symbol_hints();
  for (std::size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i].size() != shapes_[i].size()) return false;
    for (std::size_t axis = 1; axis < shapes[i].size(); ++axis) {
      if (const std::optional<int> symbol = shapes_[i][axis].as_symbol()) {
        symbols[*symbol] = shapes[i][axis];
      } else if (shapes_[i][axis] != shapes[i][axis]) {
        return false;
      }
    }
  }
  return !obstacle_.empty() || holds_for_all_rows(symbols);
}

}  // namespace roost
