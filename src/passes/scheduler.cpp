#include "passes/scheduler.h"

#include <algorithm>
#include <map>
#include <set>

#include "passes/fusion.h"
#include "passes/loop_layout.h"
#include "passes/moving_slots.h"
#include "passes/patterns.h"
#include "passes/slot_table.h"
#include "passes/store_in_place.h"
#include "passes/track_extremes.h"

namespace roost {
namespace {

class SiteTable {
 public:
  IndexCheck of(Value gather) {
    const bool from_end = gather.as<Gather>()->from_end;
    const int origin = gather.node().origin;
    const auto [entry, added] = numbers_.try_emplace({origin, from_end}, sites_.size() + 1);
    if (added) sites_.push_back({gather.graph().origin_name(origin), from_end});
    return {entry->second, from_end};
  }

  FaultSites finish() && {
    return sites_.empty() ? nullptr : std::make_shared<std::vector<FaultSite>>(std::move(sites_));
  }

 private:
  std::vector<FaultSite> sites_;
  std::map<std::pair<int, bool>, std::uint32_t> numbers_;
};

struct Tables {
  SlotTable slots;
  SiteTable sites;
};

// Writes one expression of a step, following the decisions of Fusion.
class ExpressionWriter {
 public:
  ExpressionWriter(const Fusion& fusion, Tables& tables, std::set<int>& origins)
      : fusion_(fusion), slots_(tables.slots), sites_(tables.sites), origins_(origins) {}

  Expression input(Value value, const Read& read, std::optional<Value> norm = {}) && {
    anchor_ = norm;
    reach(value, read);
    return {read.layout.shape, std::move(code_)};
  }

  Expression result(Value root) && {
    anchor_ = fusion_.anchor_of(root);
    takes_pairs_ = fusion_.takes_pairs(root);
    const Read read{Layout::dense(fusion_.result_shape(root))};
    if (anchor_ == root) {
      reach(root, read);
    } else {
      compute(root, read);
    }
    return {read.layout.shape, std::move(code_)};
  }

 private:
  int add(Instruction instruction) {
    code_.push_back(std::move(instruction));
    return static_cast<int>(code_.size()) - 1;
  }

  int reach(Value value, const Read& read) {
    std::vector<std::pair<Layout, int>>& known = written_[value.id()];
    for (const auto& [layout, position] : known) {
      if (layout == read.layout) return position;
    }
    int position = 0;
    if (value == anchor_) {
      position = add({.opcode = Opcode::anchor,
                      .dtype = value.dtype(),
                      .in_pair = takes_pairs_ ? place_in_pairs(read.layout).value() : 0});
    } else if (fusion_.computes(value, read)) {
      position = compute(value, read);
    } else if (const std::optional<Scalar> number = known_scalar(value);
               number && read.may_compute) {
      position = add({.opcode = Opcode::literal, .dtype = value.dtype(), .literal = *number});
    } else {
      position = add({.opcode = Opcode::load,
                      .dtype = value.dtype(),
                      .access = {slots_.of(value), read.layout}});
    }
    written_[value.id()].emplace_back(read.layout, position);
    return position;
  }

  int compute(Value value, const Read& read) {
    const DType dtype = value.dtype();
    if (value.as<Iota>() != nullptr) return add_index(dtype, read);
    if (const auto* values = value.as<DimValues>()) return add_dims(dtype, values->elements, read);
    const auto input = [&](int i) {
      return reach(value.input(i), Fusion::read_of_input(value, read, i));
    };
    if (value.as<View>() != nullptr || is_map(value, Function::copy)) return input(0);

    origins_.insert(value.node().origin);
    Instruction instruction{.dtype = dtype};
    int first = 0;
    if (const auto* gather = value.as<Gather>()) {
      instruction.opcode = Opcode::gather;
      if (gather->checked) instruction.check = sites_.of(value);
      instruction.access = {slots_.of(Fusion::gathered_source(value)),
                            Fusion::read_of_input(value, read, first++).layout};
    } else {
      instruction.function = value.as<Map>()->function;
    }
    for (int i = first; i < std::ssize(value.node().inputs); ++i) {
      instruction.operands.push_back(input(i));
    }
    return add(std::move(instruction));
  }

  int add_index(DType dtype, const Read& read) {
    return add({.opcode = Opcode::index, .dtype = dtype, .access = {-1, read.layout}});
  }

  int add_dim(DType dtype, const Dim& dim) {
    if (!dim.is_constant()) return add({.opcode = Opcode::dim, .dtype = dtype, .dim = dim});
    return add(
        {.opcode = Opcode::literal, .dtype = dtype, .literal = Scalar::of_integer(dim.hint())});
  }

  int add_dims(DType dtype, const Dims& elements, const Read& read) {
    if (elements.size() <= 1) return add_dim(dtype, elements.empty() ? 0 : elements.front());
    const int position = add_index(DType::int64, read);
    int result = add_dim(dtype, elements.front());
    for (std::int64_t i = 1; i < std::ssize(elements); ++i) {
      const int is_here = add({.dtype = DType::boolean,
                               .function = Function::equal,
                               .operands = {position, add_dim(DType::int64, i)}});
      result = add({.dtype = dtype,
                    .function = Function::select,
                    .operands = {is_here, add_dim(dtype, elements[i]), result}});
    }
    return result;
  }

  const Fusion& fusion_;
  SlotTable& slots_;
  SiteTable& sites_;
  std::set<int>& origins_;
  std::optional<Value> anchor_;
  bool takes_pairs_ = false;
  std::vector<Instruction> code_;
  std::unordered_map<int, std::vector<std::pair<Layout, int>>> written_;
};

std::vector<std::string> names_of(const std::set<int>& origins, const Graph& graph,
                                  const MergedOrigins& merged) {
  std::set<int> all = origins;
  for (const int origin : origins) {
    if (const auto found = merged.find(origin); found != merged.end()) {
      all.insert(found->second.begin(), found->second.end());
    }
  }
  std::vector<std::string> names;
  for (const int origin : all) {
    if (const std::string& name = graph.origin_name(origin); !name.empty()) names.push_back(name);
  }
  return names;
}

Step make_step(Value root, const Fusion& fusion, Tables& tables, const MergedOrigins& merged) {
  const std::optional<Value> anchor = fusion.anchor_of(root);
  const Value main = anchor.value_or(root);
  std::set<int> origins = {main.node().origin};
  Step step{.op = anchor ? anchor->node().op : Map{},
            .family = anchor ? fusion.match_of(*anchor).family : 0,
            .dtype = main.dtype(),
            .shape = main.shape()};
  const std::optional<Value> norm = fusion.input_norm_of(root);
  for (int i = 0; anchor && i < std::ssize(anchor->node().inputs); ++i) {
    step.inputs.push_back(ExpressionWriter(fusion, tables, origins)
                              .input(anchor->input(i), fusion.read_by_anchor(*anchor, i),
                                     i == 0 ? norm : std::nullopt));
  }
  if (norm) {
    origins.insert(norm->node().origin);
    step.input_norm = {*norm->as<Norm>(),
                       ExpressionWriter(fusion, tables, origins)
                           .input(norm->input(0), {Layout::dense(norm->shape())})};
  }
  step.result = ExpressionWriter(fusion, tables, origins).result(root);
  step.takes_pairs = fusion.takes_pairs(root);
  step.output = tables.slots.of(root);
  step.origins = names_of(origins, root.graph(), merged);
  return step;
}

// Whether it adds a row for each query to every head of this key or value.
bool extends(const Step& append, const Expression& cache, const AttentionOperands<Expression>& in) {
  const Dims part = {in.query.shape[0], cache.shape[1], in.query.shape[2], cache.shape[3]};
  Dims buffer = append.shape;
  if (in.pages != nullptr) buffer.insert(buffer.begin(), 1);
  if (buffer.size() != 4 || append.inputs[0].shape != part) return false;
  Layout filled = Layout::dense(buffer);
  if (const auto* op = std::get_if<Append>(&append.op)) {
    if (op->axis != 2) return false;
    filled.shape[2] = op->position + part[2];
  } else if (in.pages == nullptr) {
    filled.shape[2] = cache.shape[2];
  }
  return filled == cache.as_load()->layout;
}

// The condition of Step::appends.
bool appends_extend_keys_and_values(const Step& step) {
  const AttentionOperands in(step);
  if (in.key.as_load()->slot == in.value.as_load()->slot) return false;
  std::size_t fitting = 0;
  Step others = step;
  for (const Expression* cache : {&in.key, &in.value}) {
    others.inputs[cache - step.inputs.data()] = {};
    const Step* append = step.append_to(*cache);
    if (append != nullptr && extends(*append, *cache, in)) ++fitting;
  }
  const std::vector<int> read = others.slots_read();
  return fitting == step.appends.size() &&
         std::none_of(step.appends.begin(), step.appends.end(), [&](const Step& append) {
           return std::find(read.begin(), read.end(), append.output) != read.end();
         });
}

// Append and Scatter change their first input where it lies: in the output slot.
void add_step(Step step, bool absorbs_appends, Schedule& schedule) {
  std::vector<Step>& steps = schedule.steps;
  if (const auto* append = std::get_if<Append>(&step.op)) {
    schedule.growing.push_back(
        {step.output, append->axis, append->position + step.inputs[1].shape[append->axis]});
    step.inputs.erase(step.inputs.begin());
  } else if (updates_input(step.op)) {
    step.inputs.erase(step.inputs.begin());
  } else if (std::holds_alternative<Scatter>(step.op)) {
    steps.push_back({.op = Map{},
                     .dtype = step.dtype,
                     .shape = step.shape,
                     .result = step.inputs[0],
                     .output = step.output,
                     .origins = step.origins});
    step.inputs.erase(step.inputs.begin());
    if (element_count(step.inputs[0].shape).hint() == 0) return;
  }
  const auto feeds_step = [&](const Step& earlier) {
    return appends_to_input(earlier.op) &&
           std::any_of(step.inputs.begin(), step.inputs.end(), [&](const Expression& input) {
             return input.as_load() != nullptr && input.as_load()->slot == earlier.output;
           });
  };
  while (absorbs_appends && !steps.empty() && feeds_step(steps.back())) {
    step.appends.insert(step.appends.begin(), steps.back());
    if (!appends_extend_keys_and_values(step)) {
      step.appends.erase(step.appends.begin());
      break;
    }
    steps.pop_back();
  }
  steps.push_back(std::move(step));
}

// Appends move down to just before their first reader, which may then take them over.
Values appends_last(const Values& stored) {
  Values order;
  Values waiting;
  std::unordered_set<int> visited;
  for (const Value root : stored) {
    for (Values pending = root.node().inputs; !waiting.empty() && !pending.empty();) {
      const Value input = pending.back();
      pending.pop_back();
      if (const auto found = std::find(waiting.begin(), waiting.end(), input);
          found != waiting.end()) {
        order.push_back(input);
        waiting.erase(found);
      }
      if (visited.insert(input.id()).second) {
        pending.insert(pending.end(), input.node().inputs.begin(), input.node().inputs.end());
      }
    }
    (appends_to_input(root.node().op) ? waiting : order).push_back(root);
  }
  order.insert(order.end(), waiting.begin(), waiting.end());
  return order;
}

// An output owns its memory, so that nothing can change it later.
Value output_root(Value output) {
  if (output.as<View>() != nullptr && output.input(0).as<Append>() != nullptr) {
    const Value buffer = output.input(0);
    const Append& append = *buffer.as<Append>();
    const Dim length = append.position + buffer.input(1).dim(append.axis);
    if (output == slice(buffer, append.axis, 0, length)) return buffer;
  }
  const Value source = without_reshape(output);
  const bool foreign = source.as<Input>() != nullptr || source.as<Constant>() != nullptr;
  return foreign ? map(Function::copy, source) : source;
}

}  // namespace

Schedule make_schedule(Values outputs, const Backend& backend, bool fuse,
                       const MergedOrigins& merged) {
  outputs = lay_out_loops(outputs);
  Values roots;
  std::transform(outputs.begin(), outputs.end(), std::back_inserter(roots), output_root);
  const Fusion fusion(roots, backend, fuse);

  Schedule schedule;
  Tables tables{SlotTable(schedule.slots), {}};
  std::vector<int> movable_slots;
  std::set<int> trackable_slots;
  const auto add = [&](Value root) {
    if (is_loop_op(root.node().op) || element_count(root.shape()).hint() == 0) return;
    const std::optional<Value> anchor = fusion.anchor_of(root);
    add_step(make_step(root, fusion, tables, merged),
             anchor && fusion.match_of(*anchor).absorbs.appends && !fusion.loop_of(root), schedule);
    if (!fuse || fusion.loop_of(root)) return;
    const Absorbs absorbs =
        (anchor ? fusion.match_of(*anchor) : backend.select(root).value()).absorbs;
    // A copy with no anchor may be there for the layout that it gives.
    if (absorbs.placement && (anchor || !is_map(root, Function::copy))) {
      movable_slots.push_back(tables.slots.of(root));
    }
    if (absorbs.extremes) trackable_slots.insert(tables.slots.of(root));
  };
  std::map<int, LoopNodes> loops;
  for (const Value root : fusion.stored()) {
    if (const std::optional<int> loop = fusion.loop_of(root)) loops[*loop].body.push_back(root);
    if (const auto* result = root.as<Loop>()) loops[result->loop].results.push_back(root);
  }
  // A loop runs in the place of its first result, which follows all that its body reads.
  for (const Value root : appends_last(fusion.stored())) {
    if (!fusion.loop_of(root)) add(root);
    const auto* result = root.as<Loop>();
    if (result == nullptr || root != loops[result->loop].results.front()) continue;
    const LoopNodes& nodes = loops[result->loop];
    const auto first = static_cast<int>(schedule.steps.size());
    std::ranges::for_each(nodes.body, add);
    if (const auto end = static_cast<int>(schedule.steps.size()); end > first) {
      schedule.loops.push_back(
          {first, end, result->trips, moving_slots(nodes, tables.slots, schedule.slots)});
    }
  }
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    if (updates_input(roots[i].node().op)) continue;
    const int slot = tables.slots.of(roots[i]);
    if (roots[i].as<Append>() == nullptr) schedule.slots[slot].kind = Slot::Kind::output;
    schedule.outputs.push_back({slot, outputs[i].shape()});
  }
  if (!trackable_slots.empty()) track_extremes(schedule, trackable_slots, outputs.front().guards());
  if (!movable_slots.empty()) {
    std::vector<bool> movable(schedule.slots.size());
    for (const int slot : movable_slots) movable[slot] = true;
    store_in_place(schedule, movable, outputs.front().guards());
  }
  schedule.fault_sites = std::move(tables.sites).finish();
  return schedule;
}

}  // namespace roost
