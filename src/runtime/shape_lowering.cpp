#include "runtime/shape_lowering.h"

#include <utility>

#include "graph/build.h"
#include "passes/independent_rows.h"
#include "runtime/folding_budget.h"
#include "runtime/host_computation.h"
#include "runtime/retracing.h"
#include "tensor/fail.h"

namespace roost {
namespace {

// There is no feed to compute a derived size from, so the lowering holds for this size alone.
Dims fixed_values(const Values& scalars) {
  Dims dims;
  for (const Value scalar : scalars) {
    const Tensor value = scalar.graph().fix(cast(scalar, DType::int64));
    dims.emplace_back(load_scalar(DType::int64, value.bytes().data()).integer);
  }
  return dims;
}

Graph::Evaluator evaluator(Guards& guards, std::optional<int> row_symbol) {
  return [&guards, row_symbol, budget = FoldingBudget()](const Values& values) mutable {
    for (const Value source : reachable(values)) {
      if (source.as<Input>()) fail("a shape or a branch depends on an input's elements");
      if (row_symbol && varies_with(source, *row_symbol)) fail("it depends on the number of rows");
    }
    const HostComputation computation(values, guards, /*threads=*/0);
    budget.spend(computation.schedule(), guards.symbol_hints());
    return computation.run({}, guards.symbol_hints());
  };
}

}  // namespace

ShapeLowering lower_for_shapes(const onnx::Model& model, std::span<const Dims> shapes,
                               Guards& guards, std::optional<int> row_symbol) {
  const std::vector<int> outputs = axis_range(0, static_cast<int>(model.outputs().size()));
  ShapeLowering lowering;
  trace_until_merged(guards, [&] {
    auto graph = std::make_unique<Graph>(guards, evaluator(guards, row_symbol), fixed_values);
    std::vector<std::optional<Value>> inputs(shapes.size() + model.overridable_inputs().size());
    for (int i = 0; i < std::ssize(shapes); ++i) {
      Dims shape;
      for (const Dim& dim : shapes[i]) shape.push_back(guards.resolve(dim));
      inputs[i] = graph->add(Input{i}, {}, model.inputs()[i].dtype, std::move(shape));
    }
    lowering.outputs = model.lower(*graph, inputs, outputs);
    lowering.graph = std::move(graph);
  });
  return lowering;
}

}  // namespace roost
