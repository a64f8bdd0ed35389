#include "passes/independent_rows.h"

#include <algorithm>
#include <unordered_map>

namespace roost {
namespace {

bool mentions(const Dim& dim, int symbol) {
  std::vector<int> symbols;
  dim.collect_symbols(symbols);
  return std::ranges::find(symbols, symbol) != symbols.end();
}

bool mentions(const Dims& dims, int symbol) {
  return std::ranges::any_of(dims, [&](const Dim& dim) { return mentions(dim, symbol); });
}

// Apart from its shape.
bool op_varies_with(Value value, int symbol) {
  if (const auto* values = value.as<DimValues>()) return mentions(values->elements, symbol);
  if (const auto* view = value.as<View>()) {
    return mentions(view->layout.strides, symbol) || mentions(view->layout.offset, symbol);
  }
  if (const auto* loop = value.as<Loop>()) return mentions(loop->trips, symbol);
  const Window* window = window_of(value.node().op);
  return window != nullptr && std::ranges::any_of(*window, [&](const WindowAxis& axis) {
           return mentions(axis.pad, symbol);
         });
}

// Whether the op treats each position along this axis of its result alone, and all of them alike,
// given operands that have the rows on that same axis. An op that is not listed does not.
bool works_along(Value value, int axis) {
  if (value.as<Map>() || value.as<Gather>() || value.as<Reduce>() || value.as<MatMul>()) {
    return true;
  }
  if (value.as<Softmax>() || value.as<Norm>() || value.as<Scan>() || value.as<Sort>()) {
    return axis != value.rank() - 1;
  }
  if (const auto* concat = value.as<Concat>()) return axis != concat->axis;
  if (value.as<Recurrence>()) return axis == 1;
  return axis == 0 && (value.as<Conv>() || value.as<Pool>() || value.as<Attention>());
}

// Where a value has its rows: position p along the axis belongs to row (p / run) % rows.
struct RowAxis {
  int axis = 0;
  /// The size of the axis, over the number of rows.
  Dim per_row;
  /// Absent if the value is the same all along the axis, so that any run describes it.
  std::optional<Dim> run;
};

class Prover {
 public:
  explicit Prover(const Dim& rows) : rows_(rows), symbol_(rows.as_symbol().value()) {}

  /// Its inputs must have been admitted.
  bool admit(Value value) {
    const auto has_rows = [&](Value input) { return axes_.contains(input.id()); };
    if (!varies_with(value, symbol_) && std::ranges::none_of(value.node().inputs, has_rows)) {
      return true;  // All rows share it.
    }
    std::optional<RowAxis> axis = row_axis_in(value.shape());
    if (!axis) return false;
    if (value.as<Input>()) {
      axis->run = 1;
    } else if (is_loop_op(value.node().op)) {
      if (!follow_loop(value, *axis)) return false;
    } else if (!(value.as<View>() ? follow_view(value, *axis) : follow_op(value, *axis))) {
      return false;
    }
    axes_.emplace(value.id(), *axis);
    return true;
  }

 private:
  std::optional<Dim> fixed_quotient(const Dim& a, const Dim& b) const {
    std::optional<Dim> quotient = b.hint() > 0 ? exact_div(a, b) : std::nullopt;
    return quotient && !mentions(*quotient, symbol_) ? quotient : std::nullopt;
  }

  std::optional<RowAxis> row_axis_in(const Dims& shape) const {
    std::optional<RowAxis> found;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (!mentions(shape[axis], symbol_)) continue;
      const std::optional<Dim> per_row = fixed_quotient(shape[axis], rows_);
      if (found || !per_row) return std::nullopt;
      found = RowAxis{axis, *per_row, std::nullopt};
    }
    return found;
  }

  bool follow_op(Value value, RowAxis& result) const {
    if (op_varies_with(value, symbol_) || !works_along(value, result.axis)) return false;
    for (const Value input : value.node().inputs) {
      const auto found = axes_.find(input.id());
      if (found == axes_.end()) continue;
      const RowAxis& given = found->second;
      if (given.axis != result.axis || given.per_row != result.per_row) return false;
      if (given.run && result.run && *given.run != *result.run) return false;
      if (given.run) result.run = given.run;
    }
    return true;
  }

  // A loop keeps rows apart if its trips do, and each hands on the rows where it found them.
  bool follow_loop(Value value, RowAxis& result) {
    if (op_varies_with(value, symbol_)) return false;
    const auto* loop = value.as<Loop>();
    const auto given = axes_.find(value.input(loop != nullptr ? loop->source : 0).id());
    if (given == axes_.end()) return false;
    const int added = value.as<Scanned>() ? -1 : loop != nullptr && loop->stacks ? 1 : 0;
    if (result.axis != given->second.axis + added) return false;
    result.run = given->second.run;
    if (const auto* carried = value.as<Carried>()) {
      result.run = result.run.value_or(result.per_row);
      carried_.emplace(carried->loop, std::pair(carried->source, *result.run));
    }
    if (loop == nullptr) return true;
    const auto [first, end] = carried_.equal_range(loop->loop);
    return std::all_of(first, end, [&](const auto& entry) {
      const auto& [source, run] = entry.second;
      return axes_.at(value.input(source).id()).run.value_or(run) == run;
    });
  }

  // The source is [outer, rows, inner] in memory. The view's row axis must step through the middle
  // one, and its other axes must never carry into that.
  bool follow_view(Value value, RowAxis& result) const {
    const Layout& layout = value.as<View>()->layout;
    const Dim& step = layout.strides[result.axis];
    const Value source = value.input(0);
    const auto found = axes_.find(source.id());
    if (found == axes_.end()) return step == 0 && !op_varies_with(value, symbol_);

    const RowAxis& given = found->second;
    const Dim inner = given.run.value_or(given.per_row) *
                      element_count(std::span(source.shape()).subspan(given.axis + 1));
    result.run = fixed_quotient(inner, step);
    if (!result.run || !fixed_quotient(result.per_row, *result.run)) return false;

    Guards& guards = value.guards();
    const std::optional<Dim> start = inner_part(layout.offset, inner, guards);
    if (!start) return false;
    Dim lowest = *start;
    Dim highest = *start + inner - step;
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (axis == result.axis) continue;
      const std::optional<Dim> stride = inner_part(layout.strides[axis], inner, guards);
      if (!stride) return false;
      Dim& reach = guards.less(*stride, 0) ? lowest : highest;
      reach = reach + *stride * (layout.shape[axis] - 1);
    }
    return guards.less_equal(0, lowest) && guards.less(highest, inner);
  }

  // What is left of a distance in the source, without its whole steps along the outer axis.
  std::optional<Dim> inner_part(const Dim& distance, const Dim& inner, const Guards& guards) const {
    if (!mentions(distance, symbol_)) return distance;
    Dims symbols;
    for (const std::int64_t hint : guards.symbol_hints()) {
      const int index = static_cast<int>(symbols.size());
      symbols.push_back(index == symbol_ ? Dim(0) : Dim::symbol(index, hint));
    }
    Dim part = distance.substitute(symbols);
    if (!fixed_quotient(distance - part, inner * rows_)) return std::nullopt;
    return part;
  }

  Dim rows_;
  int symbol_;
  std::unordered_map<int, RowAxis> axes_;
  /// For each loop, the sources that it carries, and the runs that its body took them to have.
  std::unordered_multimap<int, std::pair<int, Dim>> carried_;
};

}  // namespace

bool varies_with(Value value, int symbol) {
  return mentions(value.shape(), symbol) || op_varies_with(value, symbol);
}

std::optional<Value> find_mixed_rows(const Values& outputs, const Dim& rows) {
  Prover prover(rows);
  for (const Value value : reachable(outputs)) {
    if (!prover.admit(value)) return value;
  }
  for (const Value output : outputs) {
    if (output.rank() == 0 || output.dim(0) != rows) return output;
  }
  return std::nullopt;
}

}  // namespace roost
