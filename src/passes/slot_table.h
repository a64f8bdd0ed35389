#pragma once

#include <unordered_map>
#include <vector>

#include "graph/graph.h"
#include "graph/schedule.h"

namespace roost {

/// Gives each stored value its slot, when it is first asked for.
class SlotTable {
 public:
  explicit SlotTable(std::vector<Slot>& slots) : slots_(slots) {}

  int of(Value value) {
    if (value.as<Append>() != nullptr) return of(value.input(0));
    if (updates_input(value.node().op)) {
      const int slot = of(value.input(0));
      slots_[slot].is_updated = true;
      return slot;
    }
    const auto [entry, added] = indices_.emplace(value.id(), static_cast<int>(slots_.size()));
    if (!added) return entry->second;
    Slot& slot = slots_.emplace_back(Slot{.dtype = value.dtype(), .shape = value.shape()});
    if (const auto* input = value.as<Input>()) {
      slot.kind = Slot::Kind::input;
      slot.input = input->index;
    } else if (const auto* constant = value.as<Constant>()) {
      slot.kind = Slot::Kind::constant;
      slot.constant = constant->tensor;
    }
    return entry->second;
  }

 private:
  std::vector<Slot>& slots_;
  std::unordered_map<int, int> indices_;
};

}  // namespace roost
