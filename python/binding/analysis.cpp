// What lowering tells of a model, with no feed.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "runtime/output_inference.h"
#include "runtime/row_analysis.h"

namespace roost::python {
namespace {

nb::list inferred_outputs(const Session& session,
                          const std::map<std::string, std::int64_t>& axis_sizes) {
  nb::list outputs;
  for (const ValueInfo& output : without_gil([&] { return infer_outputs(session, axis_sizes); })) {
    nb::list axes;
    for (const DeclaredDim& axis : output.shape.value_or(std::vector<DeclaredDim>())) {
      const auto* name = std::get_if<std::string>(&axis);
      axes.append(name != nullptr ? nb::object(to_str(*name)) : nb::cast(axis));
    }
    outputs.append(nb::make_tuple(to_numpy_dtype(output.dtype), axes));
  }
  return outputs;
}

}  // namespace

void bind_analysis(nb::module_& module) {
  nb::class_<RowAnalysis>(module, "RowAnalysis")
      .def_prop_ro("obstacle", [](const RowAnalysis& self) { return to_str(self.obstacle()); })
      .def("covers", &RowAnalysis::covers);
  module.def("analyze_rows",
             [](const Session& session, const std::vector<Shape>& shapes, std::int64_t most_rows) {
               return without_gil([&] { return RowAnalysis(session, shapes, most_rows); });
             });
  module.def("infer_outputs", &inferred_outputs);
  module.def("has_untyped_outputs", &has_untyped_outputs);
}

}  // namespace roost::python
