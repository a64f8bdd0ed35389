#include "passes/concat_in_place.h"

#include <algorithm>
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
      move(concat.output, *whole);
    }
    bool is_done = true;
    for (int index = 0; const Access& place : places_of_parts(concat)) {
      const Access* part = concat.inputs[index++].as_load();
      if (part != nullptr && part->layout.is_dense() && part->slot != place.slot &&
          element_count(part->layout.shape) == element_count(schedule_.slots[part->slot].shape)) {
        move(part->slot, place);
      }
      is_done &= part != nullptr && *part == place;
    }
    return is_done;
  }

 private:
  // Nothing changes unless every reader can follow.
  void move(int slot, Access to) {
    Step* const writer = writers_[slot];
    if (!movable_[slot] || schedule_.slots[slot].kind != Slot::Kind::temporary ||
        writer == nullptr || !keeps_alignment(to.layout, schedule_.slots[slot].dtype)) {
      return;
    }
    const std::optional<Layout> written =
        compose(Layout::dense(writer->result.shape), to.layout, guards_);
    if (!written) return;
    std::vector<std::pair<Access*, Layout>> reads;
    for (Step* reader : readers_[slot]) {
      for (Access* access : reader->accesses()) {
        if (access->slot != slot) continue;
        std::optional<Layout> read = compose(access->layout, to.layout, guards_);
        if (!read) return;
        reads.emplace_back(access, std::move(*read).normalized());
      }
    }
    for (auto& [access, layout] : reads) *access = {to.slot, std::move(layout)};
    writer->output = to.slot;
    writer->placement = written;
    // With several writers, neither can move again.
    movable_[slot] = movable_[to.slot] = false;
  }

  Schedule& schedule_;
  Guards& guards_;
  std::vector<bool> movable_;
  std::vector<std::vector<Step*>> readers_;
  std::vector<Step*> writers_;
};

}  // namespace

void concat_in_place(Schedule& schedule, const std::vector<bool>& movable, Guards& guards) {
  Mover mover(schedule, movable, guards);
  std::vector<bool> idle(schedule.steps.size());
  // From the last, so that one which is a part of another knows where it lies.
  for (int index = static_cast<int>(schedule.steps.size()); index-- > 0;) {
    Step& step = schedule.steps[index];
    if (std::holds_alternative<Concat>(step.op) && (movable[step.output] || step.placement)) {
      idle[index] = mover.take_parts(step);
    }
  }
  std::vector<Step> kept;
  std::vector<int> positions;
  for (std::size_t index = 0; index < idle.size(); ++index) {
    positions.push_back(static_cast<int>(kept.size()));
    if (!idle[index]) kept.push_back(std::move(schedule.steps[index]));
  }
  positions.push_back(static_cast<int>(kept.size()));
  for (StepLoop& loop : schedule.loops) {
    loop.first_step = positions[loop.first_step];
    loop.end_step = positions[loop.end_step];
  }
  schedule.steps = std::move(kept);
}

}  // namespace roost
