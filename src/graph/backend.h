#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/schedule.h"

namespace roost {

class Queue;

struct Launch {
  Queue& queue;
  /// For each slot, its address; null for constants. They may differ from launch to launch. Moving
  /// slots have theirs only for warming up and timing: those of the first trip.
  std::span<std::byte* const> slots;
  /// Null if no step can fault.
  Fault* status = nullptr;
  /// How many other runs of the same model are under way on the device.
  int other_runs = 0;
};

/// An Executable bound to values of its symbols. One thread uses it at a time.
class Instance {
 public:
  virtual ~Instance() = default;
  virtual void launch(const Launch& launch) = 0;
  /// Moves to other values of the schedule's decode symbols; false if it cannot.
  virtual bool advance(std::span<const std::int64_t> /*symbols*/) { return false; }
  /// Finishes all compiling and tuning for these dims. It may launch any number of times.
  virtual void warm_up(const Launch& /*launch*/) {}
  /// The seconds that each step takes in one trip, or none if the back end cannot tell. It may
  /// launch any number of times, and waits.
  virtual std::vector<double> time_steps(const Launch& /*launch*/) { return {}; }
};

/// A compiled schedule, with its weights resident. Thread-safe, and outlives its instances.
class Executable {
 public:
  virtual ~Executable() = default;
  virtual std::unique_ptr<Instance> bind(std::span<const std::int64_t> symbols) = 0;
  /// The kernel that runs a step at these dims, in a few words, for explain.
  virtual std::string describe(int step, std::span<const std::int64_t> symbols) = 0;
  /// Whether the device leaves this step to the CPU.
  virtual bool runs_on_host(int /*step*/) const { return false; }
  /// Whether any kernel may report Fault::kCutShort, so that each launch needs a status.
  virtual bool may_be_cut_short() const { return false; }
};

/// What a kernel can compute besides its own op.
struct Absorbs {
  static constexpr std::uint32_t kAllInputs = ~0U;

  /// The inputs that it can compute from an expression as it reads them, as a mask by position.
  std::uint32_t inputs = 0;
  /// An expression of its result, as it stores that.
  bool result = false;
  /// See Step::takes_pairs.
  bool pairs = false;
  /// A Norm of its first input.
  bool norm = false;
  /// See Step::appends.
  bool appends = false;
  /// A Concat or a copy of its result; see Step::placement.
  bool placement = false;
  /// See Step::extremes.
  bool extremes = false;
  /// The inputs that may come in the shape that they had before a reshape, which has more axes.
  std::uint32_t reshapes = 0;

  static constexpr std::uint32_t input(int position) { return 1U << std::min(position, 31); }
  bool has_input(int position) const { return (inputs & input(position)) != 0; }
};

/// For Absorbs::inputs: the bias, if spans sum it up. It is then seldom evaluated.
inline std::uint32_t spanned_bias(const Attention& attention) {
  const std::optional<int> bias = attention.position_of(Attention::Operand::bias);
  return bias && attention.position_of(Attention::Operand::spans) ? Absorbs::input(*bias) : 0;
}

/// The kernel that takes a node.
struct Match {
  /// The back end's own number for it, which comes back in Step::family.
  int family = 0;
  Absorbs absorbs;
};

/// Chooses kernels, and compiles them. The passes ask; a back end never sees ONNX.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Which kernel takes this node, and what it can absorb. A composite or quantized op that none
  /// takes is decomposed. This may add guards.
  virtual std::optional<Match> select(Value node) const = 0;
  /// The same computation as its kernel wants it, such as with a Function::copy where that cannot
  /// follow an input's strides.
  virtual Value prepare(Value node) const = 0;

  /// The executable must serve every feed that passes the guards, which this may add to. It
  /// keeps no reference to either argument.
  virtual std::unique_ptr<Executable> compile(const Schedule& schedule, Guards& guards) const = 0;
};

}  // namespace roost
