#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "graph/schedule.h"

namespace roost {

class Queue;

struct Launch {
  Queue& queue;
  /// For each slot, its address; null for constants. They may differ from launch to launch.
  std::span<std::byte* const> slots;
  /// Where a kernel writes a Fault; null if no step can.
  std::uint32_t* status = nullptr;
  /// How many other runs of the same model are under way on the device.
  int other_runs = 0;
};

/// An Executable bound to values of its symbols. One thread uses it at a time.
class Instance {
 public:
  virtual ~Instance() = default;
  virtual void launch(const Launch& launch) = 0;
  /// Moves to other values of the schedule's drifting symbols; false if it cannot.
  virtual bool drift(std::span<const std::int64_t> /*symbols*/) { return false; }
  /// Finishes all compiling and tuning for these dims. It may launch any number of times.
  virtual void warm_up(const Launch& /*launch*/) {}
  /// The seconds that each step takes, or none if the back end cannot tell. It may launch any
  /// number of times, and waits.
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
};

/// Can you run this node, compile it, launch it. The passes ask; the back end never sees ONNX.
class Backend {
 public:
  virtual ~Backend() = default;

  /// A composite op that is not supported is decomposed.
  virtual bool supports(Value node) const = 0;
  /// An equal computation that suits this back end's kernels better, such as one that has a
  /// Function::copy where a kernel cannot follow an input's strides.
  virtual std::optional<Value> adapt(Value /*node*/) const { return std::nullopt; }
  /// Whether the node's kernel can compute this input from an expression, as it reads it.
  virtual bool fuses_input(Value node, int input) const = 0;
  /// Whether the node's kernel can pass its result through an expression, as it stores it.
  virtual bool fuses_result(Value node) const = 0;

  /// Whether the node's kernel can take a Norm of its first input.
  virtual bool fuses_norm(Value /*node*/) const { return false; }
  /// Whether the step's kernel can also run the Append steps that fill its inputs.
  virtual bool fuses_appends(const Step& /*step*/) const { return false; }

  /// The executable must serve every feed that passes the guards, which this may add to. It
  /// keeps no reference to either argument.
  virtual std::unique_ptr<Executable> compile(const Schedule& schedule, Guards& guards) const = 0;
};

}  // namespace roost
