#include "passes/track_extremes.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>
#include <numeric>

namespace roost {
namespace {

// Each pair of cells has a cache line, so that readers of one do not hold up writers of the next.
constexpr std::int64_t kPairSpacing = 32;

bool are_same(const Instruction& a, const Instruction& b) {
  const auto bits = [](const Scalar& x) { return std::bit_cast<std::uint64_t>(x.real); };
  return a.opcode == b.opcode && a.dtype == b.dtype && a.function == b.function &&
         a.operands == b.operands && a.access == b.access && a.dim == b.dim &&
         a.literal.integer == b.literal.integer && bits(a.literal) == bits(b.literal) && !a.check &&
         !b.check;
}

// Gives the position of the instruction, once its operands are renumbered.
int add_once(std::vector<Instruction>& code, Instruction instruction,
             const std::vector<int>& moved) {
  for (int& operand : instruction.operands) operand = moved[operand];
  const auto at = std::ranges::find_if(
                      code, [&](const Instruction& old) { return are_same(old, instruction); }) -
                  code.begin();
  if (at == std::ssize(code)) code.push_back(std::move(instruction));
  return static_cast<int>(at);
}

// Puts the code that `expand` gives, if any, in the place of each instruction.
template <class Expand>
void substitute(Expression& expression, const Expand& expand) {
  std::vector<Instruction> code;
  std::vector<int> moved;
  for (const Instruction& instruction : expression.code) {
    std::vector<int> inner;
    for (const Instruction& part : expand(instruction))
      inner.push_back(add_once(code, part, inner));
    moved.push_back(inner.empty() ? add_once(code, instruction, moved) : inner.back());
  }
  if (moved.back() + 1 != std::ssize(code)) {
    code.push_back({.dtype = expression.dtype(), .operands = {moved.back()}});
  }
  expression.code = std::move(code);
}

void add_origins(Step& step, const std::vector<std::string>& origins) {
  for (const std::string& origin : origins) {
    if (std::ranges::count(step.origins, origin) == 0) step.origins.push_back(origin);
  }
}

// The slot, if the expression gives each of its elements once, perhaps as wider floats.
std::optional<int> whole_slot(const Expression& expression, const Schedule& schedule) {
  const std::vector<Instruction>& code = expression.code;
  const bool widens = code.size() == 2 && code[1].function == Function::cast &&
                      is_float(code[0].dtype) && size_of(code[0].dtype) < size_of(code[1].dtype);
  if (code[0].opcode != Opcode::load || (code.size() > 1 && !widens)) return std::nullopt;
  const auto& [slot, layout] = code[0].access;
  std::vector<int> order(layout.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&strides = layout.strides](int axis) { return strides[axis].hint(); });
  const bool is_whole = layout.permuted(order).is_dense() &&
                        element_count(layout.shape) == element_count(schedule.slots[slot].shape);
  return is_whole ? std::optional(slot) : std::nullopt;
}

// The least or the greatest of all elements, in one step or in two.
struct Search {
  int first;
  int last;
};

class Tracker {
 public:
  Tracker(Schedule& schedule, const std::set<int>& trackable, Guards& guards)
      : schedule_(schedule),
        steps_(schedule.steps),
        trackable_(trackable),
        guards_(guards),
        cells_(static_cast<int>(schedule.slots.size())),
        writers_(schedule.slots.size()),
        readers_(schedule.slots.size()),
        idle_(steps_.size()) {
    for (int index = 0; index < std::ssize(steps_); ++index) {
      writers_[steps_[index].output].push_back(index);
      for (const int slot : steps_[index].slots_read()) readers_[slot].push_back(index);
    }
    for (const StepLoop& loop : schedule.loops) {
      for (const StepLoop::Moving& moving : loop.moving)
        looped_.insert({moving.base, moving.initial});
    }
  }

  void run() {
    std::vector<std::vector<Search>> groups;
    std::map<int, std::size_t> by_slot;
    for (int index = 0; index < std::ssize(steps_); ++index) {
      const std::optional<Search> search = search_ending_at(index);
      if (!search) continue;
      const std::optional<int> slot = whole_slot(steps_[search->first].inputs[0], schedule_);
      const std::size_t group =
          slot ? by_slot.try_emplace(*slot, groups.size()).first->second : groups.size();
      groups.resize(std::max(groups.size(), group + 1));
      groups[group].push_back(*search);
    }
    // One short step by itself costs no more than to reset the cells.
    std::erase_if(groups, [](const std::vector<Search>& group) {
      return group.size() == 1 && group[0].first == group[0].last;
    });
    if (groups.empty()) return;

    schedule_.slots.push_back({.shape = {std::ssize(groups), kPairSpacing / 2, 2}});
    std::map<int, Step> passes;
    for (std::int64_t i = 0; i < std::ssize(groups); ++i)
      track(groups[i], i * kPairSpacing, passes);
    for (int index = 0; index < std::ssize(steps_); ++index) leave_to_readers(index);
    for (auto pass = passes.rbegin(); pass != passes.rend(); ++pass) {
      insert(pass->first, std::move(pass->second));
    }
    insert(0, reset());
    schedule_.remove_steps(idle_);
  }

 private:
  bool is_private(int slot) const {
    return schedule_.slots[slot].kind == Slot::Kind::temporary && writers_[slot].size() == 1 &&
           !looped_.contains(slot);
  }

  std::optional<Reduction> extreme_of(const Step& step) const {
    const auto* reduce = std::get_if<Reduce>(&step.op);
    const bool suits =
        reduce != nullptr && trackable_.contains(step.output) &&
        (reduce->reduction == Reduction::min || reduce->reduction == Reduction::max) &&
        is_float(step.dtype) && step.dtype != DType::float64 &&
        element_count(step.inputs[0].shape).hint() > 0;
    return suits ? std::optional(reduce->reduction) : std::nullopt;
  }

  std::optional<Search> search_ending_at(int index) const {
    const std::optional<Reduction> extreme = extreme_of(steps_[index]);
    if (!extreme || element_count(steps_[index].shape) != 1) return std::nullopt;
    const std::optional<int> parts = whole_slot(steps_[index].inputs[0], schedule_);
    if (parts && is_private(*parts) && readers_[*parts].size() == 1) {
      const Step& before = steps_[writers_[*parts][0]];
      const std::vector<Instruction>& code = steps_[index].result.code;
      if (extreme_of(before) == extreme && before.result.code.size() == 1 &&
          element_count(before.shape) != 1 && std::ranges::none_of(code, [&](const Instruction& x) {
            return x.access.slot == *parts;
          })) {
        return Search{writers_[*parts][0], index};
      }
    }
    return Search{index, index};
  }

  // `passes` gets a step, by the position that it goes to, if no kernel makes the tensor whole.
  void track(const std::vector<Search>& group, std::int64_t offset, std::map<int, Step>& passes) {
    const int first = std::ranges::min(group, {}, &Search::first).first;
    const Expression source = steps_[first].inputs[0];
    const std::optional<int> slot = whole_slot(source, schedule_);
    Step* tracker = nullptr;
    if (slot && trackable_.contains(*slot) && writers_[*slot].size() == 1) {
      tracker = &steps_[writers_[*slot][0]];
      tracker->extremes = {cells_, offset};
    } else {
      tracker = &(passes[first] = {.op = Map{},
                                   .dtype = source.dtype(),
                                   .shape = source.shape,
                                   .result = source,
                                   .output = cells_,
                                   .extremes = Extremes{cells_, offset, false}});
      for (const int read : tracker->slots_read()) kept_.insert(read);
    }
    for (const Search& search : group) {
      add_origins(*tracker, steps_[search.first].origins);
      idle_[search.first] = search.first != search.last;
      read_cell(steps_[search.last], offset);
    }
  }

  // Turns a Reduce into the Map of its epilogue.
  void read_cell(Step& step, std::int64_t offset) const {
    const Dims& shape = step.result.shape;
    if (std::get<Reduce>(step.op).reduction == Reduction::max) ++offset;
    std::vector<Instruction> read = {
        {.opcode = Opcode::load, .access = {cells_, {shape, Dims(shape.size()), offset}}}};
    if (step.dtype != DType::float32) {
      read.push_back({.dtype = step.dtype, .function = Function::cast, .operands = {0}});
    }
    substitute(step.result, [&](const Instruction& instruction) {
      return instruction.opcode == Opcode::anchor ? read : std::vector<Instruction>();
    });
    step.op = Map{};
    step.family = 0;
    step.inputs.clear();
    step.dtype = step.result.dtype();
    step.shape = shape;
  }

  // Whether it follows from the cells and from constants, with next to no work for each element.
  bool is_derived(const Expression& expression) const {
    constexpr int kMostInstructions = 48;
    constexpr int kMostForEach = 3;
    bool reads_cells = false;
    std::vector<bool> varies;
    for (const Instruction& instruction : expression.code) {
      const int slot = instruction.access.slot;
      const bool is_weight = slot >= 0 && schedule_.slots[slot].kind == Slot::Kind::constant;
      if (instruction.opcode == Opcode::gather || instruction.opcode == Opcode::index ||
          (slot >= 0 && slot != cells_ && !is_weight)) {
        return false;
      }
      reads_cells |= slot == cells_;
      varies.push_back(is_weight || std::ranges::any_of(instruction.operands, [&](int operand) {
                         return varies[operand];
                       }));
    }
    // A narrow float is rounded by its store.
    const bool rounds = is_float(expression.dtype()) && size_of(expression.dtype()) < 4;
    return reads_cells && !rounds && std::ssize(varies) <= kMostInstructions &&
           std::ranges::count(varies, true) <= kMostForEach;
  }

  void leave_to_readers(int index) {
    const Step& step = steps_[index];
    if (idle_[index] || !std::holds_alternative<Map>(step.op) || step.extremes ||
        !is_private(step.output) || !is_derived(step.result)) {
      return;
    }
    const auto expand = [&](const Instruction& load) -> std::vector<Instruction> {
      if (load.opcode != Opcode::load || load.access.slot != step.output) return {};
      std::vector<Instruction> code = step.result.code;
      for (Instruction& instruction : code) {
        if (instruction.opcode != Opcode::load) continue;
        std::optional<Layout> layout =
            compose(load.access.layout, instruction.access.layout, guards_);
        if (!layout) return {};
        instruction.access.layout = std::move(*layout).normalized();
      }
      return code;
    };
    idle_[index] = !kept_.contains(step.output);
    for (const int position : readers_[step.output]) {
      Step& reader = steps_[position];
      substitute(reader.result, expand);
      // An input that is a plain load may have to stay one.
      for (Expression& input : reader.inputs) {
        if (input.as_load() == nullptr) substitute(input, expand);
      }
      if (std::ranges::count(reader.slots_read(), step.output) > 0) idle_[index] = false;
      add_origins(reader, step.origins);
    }
  }

  Step reset() const {
    const Dims& shape = schedule_.slots[cells_].shape;
    const auto number = [](double value) {
      return Instruction{.opcode = Opcode::literal, .literal = Scalar::of_real(value)};
    };
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    const Expression empty = {
        shape,
        {{.opcode = Opcode::index, .dtype = DType::int32, .access = {-1, {shape, {0, 0, 1}, 0}}},
         {.dtype = DType::boolean, .function = Function::cast, .operands = {0}},
         number(-kInfinity),
         number(kInfinity),
         {.function = Function::select, .operands = {1, 2, 3}}}};
    return {.op = Map{}, .shape = shape, .result = empty, .output = cells_};
  }

  void insert(int position, Step step) {
    steps_.insert(steps_.begin() + position, std::move(step));
    idle_.insert(idle_.begin() + position, false);
    for (StepLoop& loop : schedule_.loops) {
      if (loop.first_step >= position) ++loop.first_step, ++loop.end_step;
    }
  }

  Schedule& schedule_;
  std::vector<Step>& steps_;
  const std::set<int>& trackable_;
  Guards& guards_;
  int cells_;
  std::vector<std::vector<int>> writers_;
  std::vector<std::vector<int>> readers_;
  /// What loops scan or start from, and what the added passes read.
  std::set<int> looped_;
  std::set<int> kept_;
  std::vector<bool> idle_;
};

}  // namespace

void track_extremes(Schedule& schedule, const std::set<int>& trackable, Guards& guards) {
  Tracker(schedule, trackable, guards).run();
}

}  // namespace roost
