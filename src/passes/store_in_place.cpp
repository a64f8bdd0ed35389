#include "passes/store_in_place.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace roost {
namespace {

// Whether the second follows the first along the axis, in the same tensor.
bool continues(const Expression& first, const Expression& second, int axis) {
  const Access* a = first.as_load();
  const Access* b = second.as_load();
  return a != nullptr && b != nullptr && a->slot == b->slot &&
         a->layout.strides == b->layout.strides && a->layout.strides[axis] != 0 &&
         b->layout.offset == a->layout.offset + a->layout.strides[axis] * first.shape[axis];
}

void join_neighbours(Step& concat) {
  const int axis = std::get<Concat>(concat.op).axis;
  std::vector<Expression> parts;
  for (Expression& part : concat.inputs) {
    if (parts.empty() || !continues(parts.back(), part, axis)) {
      parts.push_back(std::move(part));
      continue;
    }
    Expression& both = parts.back();
    both.shape[axis] = both.shape[axis] + part.shape[axis];
    both.code[0].access.layout.shape = both.shape;
  }
  concat.inputs = std::move(parts);
}

// Kernels were chosen for lines that start on 16 bytes, as those of a slot do.
bool keeps_alignment(const Layout& layout, DType dtype) {
  const Layout flat = layout.coalesced();
  const auto is_aligned = [&](const Dim& distance) {
    return distance.always_multiple_of(16 / static_cast<std::int64_t>(size_of(dtype)));
  };
  return flat.rank() > 0 && flat.strides.back() == 1 && is_aligned(flat.offset) &&
         (flat.rank() == 1 || is_aligned(flat.shape.back())) &&
         std::all_of(flat.strides.begin(), flat.strides.end() - 1, is_aligned);
}

// Where a copy puts the elements of a slot, in their order there, if it reads each of them once.
std::optional<Layout> inverse(const Layout& read, const Layout& written, const Slot& slot) {
  std::vector<int> order(read.rank());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](int axis) { return read.strides[axis].hint(); });
  if (read.shape != written.shape || !read.permuted(order).is_dense() ||
      element_count(read.shape) != element_count(slot.shape)) {
    return std::nullopt;
  }
  return written.permuted(order).coalesced();
}

struct Placement {
  Layout layout;
  int columns = 1;
};

// A kernel with an op of its own stores by row and column, and either may span several axes.
std::optional<Placement> placement_for(const Step& writer, const Layout& to, Guards& guards) {
  const Dims& shape = writer.result.shape;
  if (std::optional<Layout> same = compose(Layout::dense(shape), to, guards)) return {{*same}};
  if (std::holds_alternative<Map>(writer.op) || std::holds_alternative<Concat>(writer.op)) {
    return std::nullopt;
  }
  Layout split = to;
  Dim inner = 1;
  for (int axis = to.rank(); axis-- > 0 && shape.back().is_constant();) {
    // The columns end within this axis, or with it.
    const Dim rest = floor_div(shape.back(), inner);
    if (rest * inner != shape.back()) break;
    if (to.shape[axis].always_multiple_of(rest.hint())) {
      split.shape[axis] = rest;
      split.shape.insert(split.shape.begin() + axis, floor_div(to.shape[axis], rest));
      split.strides.insert(split.strides.begin() + axis, to.strides[axis] * rest);
      return Placement{std::move(split).normalized(), to.rank() - axis};
    }
    if (!to.shape[axis].is_constant()) break;
    inner = inner * to.shape[axis];
  }
  return std::nullopt;
}

class Mover {
 public:
  Mover(Schedule& schedule, std::vector<bool> movable, Guards& guards)
      : schedule_(schedule),
        guards_(guards),
        movable_(std::move(movable)),
        readers_(schedule.slots.size()),
        writers_(schedule.slots.size()) {
    for (Step& step : schedule.steps) {
      for (const int slot : step.slots_read()) readers_[slot].push_back(&step);
      writers_[step.output] = &step;
    }
    for (const StepLoop& loop : schedule.loops) {
      for (const StepLoop::Moving& moving : loop.moving) {
        movable_[moving.base] = false;
        if (moving.initial >= 0) movable_[moving.initial] = false;
      }
    }
  }

  /// Whether nothing is left for it to copy.
  bool take_parts(Step& concat) {
    join_neighbours(concat);
    // Where each layer joins all the earlier ones, a later Concat has put these side by side.
    if (const Access* whole = concat.inputs[0].as_load();
        whole != nullptr && !concat.placement && concat.inputs.size() == 1 &&
        schedule_.slots[whole->slot].kind != Slot::Kind::constant) {
      move(concat.output, *whole, readers_[concat.output]);
    }
    bool is_done = true;
    for (int index = 0; const Access& place : places_of_parts(concat)) {
      const Access* part = concat.inputs[index++].as_load();
      if (part != nullptr && part->layout.is_dense() && part->slot != place.slot &&
          element_count(part->layout.shape) == element_count(schedule_.slots[part->slot].shape)) {
        move(part->slot, place, readers_[part->slot]);
      }
      is_done &= part != nullptr && *part == place;
    }
    return is_done;
  }

  /// Whether it is a copy, which is no longer needed.
  bool take_source(const Step& step) {
    const Access* source = step.result.as_load();
    if (source == nullptr || readers_[source->slot].size() != 1) return false;
    const Access to = step.destination();
    const std::optional<Layout> layout =
        inverse(source->layout, to.layout, schedule_.slots[source->slot]);
    return layout && move(source->slot, {to.slot, *layout}, {});
  }

 private:
  // Nothing changes unless every reader can follow.
  bool move(int slot, const Access& to, std::span<Step* const> readers) {
    Step* const writer = writers_[slot];
    if (!movable_[slot] || schedule_.slots[slot].kind != Slot::Kind::temporary ||
        writer == nullptr || !keeps_alignment(to.layout, schedule_.slots[slot].dtype)) {
      return false;
    }
    const std::optional<Placement> written = placement_for(*writer, to.layout, guards_);
    if (!written) return false;
    std::vector<std::pair<Access*, Layout>> reads;
    for (Step* reader : readers) {
      for (Access* access : reader->accesses()) {
        if (access->slot != slot) continue;
        std::optional<Layout> read = compose(access->layout, to.layout, guards_);
        if (!read) return false;
        reads.emplace_back(access, std::move(*read).normalized());
      }
    }
    for (auto& [access, layout] : reads) *access = {to.slot, std::move(layout)};
    writer->output = to.slot;
    writer->placement = written->layout;
    writer->placed_columns = written->columns;
    // With several writers, neither can move again.
    movable_[slot] = movable_[to.slot] = false;
    return true;
  }

  Schedule& schedule_;
  Guards& guards_;
  std::vector<bool> movable_;
  std::vector<std::vector<Step*>> readers_;
  std::vector<Step*> writers_;
};

}  // namespace

void store_in_place(Schedule& schedule, const std::vector<bool>& movable, Guards& guards) {
  Mover mover(schedule, movable, guards);
  std::vector<bool> idle(schedule.steps.size());
  // From the last, so that one which is a part of another knows where it lies.
  for (int index = static_cast<int>(schedule.steps.size()); index-- > 0;) {
    Step& step = schedule.steps[index];
    const bool is_plain =
        step.result.code.back().opcode == Opcode::anchor && step.result.shape == step.shape;
    if (std::holds_alternative<Concat>(step.op) && is_plain &&
        (movable[step.output] || step.placement)) {
      idle[index] = mover.take_parts(step);
    } else if (std::holds_alternative<Map>(step.op) && schedule.loop_of(index) == nullptr &&
               !step.extremes) {
      idle[index] = mover.take_source(step);
    }
  }
  schedule.remove_steps(idle);
}

}  // namespace roost
