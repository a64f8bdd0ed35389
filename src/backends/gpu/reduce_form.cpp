#include "backends/gpu/reduce_form.h"

#include <algorithm>

#include "backends/gpu/teams.h"

namespace roost::gpu {
namespace {

std::int64_t wanted_team(std::int64_t units, std::int64_t vectors, int cores) {
  const std::int64_t resident = std::int64_t{cores} * 1024;
  return std::min(std::max<std::int64_t>(resident / units, 1), (vectors + 1) / 2);
}

}  // namespace

ReduceForm::ReduceForm(const Step& step) {
  const Reduce& reduce = std::get<Reduce>(step.op);
  const Expression& input = step.inputs[0];
  const int kept = static_cast<int>(step.shape.size());
  const AxisGroup reduced{kept, kept + reduce.axis_count};
  const AxisGroups result = rows_and_columns(step.shape);
  rows = row_count(step.shape);
  columns = kept > 0 ? step.shape.back() : 1;
  extent = product(std::span(input.shape).subspan(kept));
  across = is_contiguous_along(input, result[1]) && !is_contiguous_along(input, reduced);
  const int lanes =
      lanes_dividing(across ? columns : extent, std::min(preferred_lanes(input, input.dtype()), 8));
  source = {"Source",
            across ? AxisGroups{result[0], reduced, result[1]} : AxisGroups{{0, kept}, reduced},
            lanes};
  units = rows * (across ? floor_div(columns, lanes) : columns);
  sums_in_int64 =
      reduce.reduction == Reduction::mean && is_integer(step.dtype) && size_of(step.dtype) < 8;
}

int ReduceForm::team_across(int cores, int threads) const {
  // Four neighbours or more keep each read a whole number of sectors.
  const int neighbours =
      power_of_two_in(columns.hint() / source.lanes, 1, source.lanes > 1 ? 2 : 8);
  return power_of_two_in(wanted_team(units.hint(), extent.hint(), cores), 1, threads / neighbours);
}

std::int64_t ReduceForm::wanted_team_along(int cores, int warp) const {
  const std::int64_t vectors = extent.hint() / source.lanes;
  return std::max(wanted_team(units.hint(), vectors, cores),
                  std::min<std::int64_t>(vectors / 2, warp));
}

std::string ReduceForm::description(int team) const {
  return fmt::format("reduce {} rows, teams of {}", across ? "across" : "along", team);
}

}  // namespace roost::gpu
