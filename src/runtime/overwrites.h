#pragma once

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "passes/append_in_place.h"
#include "runtime/binding.h"
#include "runtime/host_computation.h"

namespace roost {

/// The outputs that a plan makes by overwriting an input, and what its runs need for that.
class Overwrites {
 public:
  Overwrites(const Growth& growth, const Backend& backend, Guards& guards);

  int count() const { return static_cast<int>(list_.size()); }

  /// What belongs to one Binding of the plan.
  struct Bound {
    Binding& binding;
    /// For the steps that save cells. This makes it when it is needed.
    std::optional<Binding>& saving;
  };
  /// As Binding::run, with all the outputs.
  std::vector<Tensor> run(Bound bound, std::span<const Tensor> feed, Binding::Site site,
                          Binding::Action action, std::vector<double>* step_seconds) const;

 private:
  std::vector<Tensor> save(Bound bound, std::span<const Tensor> feed, Binding::Site site) const;

  std::vector<Overwrite> list_;
  std::optional<HostComputation> starts_;
  /// A launch of its own, so that a run which fails halfway has saved all that it overwrote.
  std::unique_ptr<CompiledSchedule> saving_;
};

}  // namespace roost
