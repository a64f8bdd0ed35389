#pragma once

#include <optional>

#include "graph/schedule.h"

namespace roost::cpu {

/// A MatMul step whose weights are gathers that choose whole matrices from stacks.
struct ChosenMatrices {
  /// The step, with loads of the whole stacks in the place of the gathers.
  Step stacked;
  /// Only its first axis varies. It is not yet clamped.
  Expression choices;
};

std::optional<ChosenMatrices> chosen_matrices_of(const Step& step);

}  // namespace roost::cpu
