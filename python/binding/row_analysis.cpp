#include "runtime/row_analysis.h"

#include <nanobind/stl/vector.h>

#include "binding.h"

namespace roost::python {

void bind_row_analysis(nb::module_& module) {
  nb::class_<RowAnalysis>(module, "RowAnalysis")
      .def_prop_ro("obstacle", [](const RowAnalysis& self) { return to_str(self.obstacle()); })
      .def("covers", &RowAnalysis::covers);
  module.def("analyze_rows",
             [](const Session& session, const std::vector<Shape>& shapes, std::int64_t most_rows) {
               return without_gil([&] { return RowAnalysis(session, shapes, most_rows); });
             });
}

}  // namespace roost::python
