#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "roost/profile.h"
#include "roost/session.h"

namespace roost {

/// Builds a computation's outputs from its inputs. It is called again for each new plan.
using Tracer = std::function<Values(Graph& graph, const Values& inputs)>;

struct ProgramInput {
  std::string name;
  /// For each axis, whether later feeds are expected to change it. Empty means all of them.
  std::vector<bool> dynamic;
};

/// Switches that tests use to reach every path. They are not part of the public interface.
struct Diagnostics {
  /// Off leaves out every rewrite, and all fusion.
  bool optimize = true;
  /// If set, each step takes this one of its kernel candidates, modulo their count.
  std::optional<int> kernel_choice;
  /// Each run acts as if so many more were under way.
  int other_runs = 0;
};

struct ProgramOptions {
  Precision precision = Precision::exact;
  int threads = 0;
  /// A model keeps its arena between runs, and gets kernels for the shapes that recur. A single op
  /// keeps nothing, and gets a plan for each class of large shapes.
  bool is_model = false;
  /// No kernel is replaced or chosen by timing, and floats are summed in a fixed order.
  bool deterministic = false;
  Diagnostics diagnostics;
};

/// A computation on one device, with its cache of plans: the one pipeline that models and single
/// ops both take. A feed of another dtype or rank, or one that fails a guard, gets another plan.
/// Thread-safe.
class Program {
 public:
  Program(Device device, ProgramOptions options, std::vector<ProgramInput> inputs, Tracer tracer);
  Program(const Program&) = delete;
  Program& operator=(const Program&) = delete;
  ~Program();

  /// Inputs may be on any device, with any strides.
  std::vector<Tensor> run(std::span<const Tensor> inputs, std::optional<Stream> stream = {});
  /// Compiles a plan for the feed, unless one serves it already. Returns whether it did.
  bool compile(std::span<const Tensor> inputs);
  void warm_up(std::span<const Tensor> inputs);
  /// Warms up, and gives the seconds of each step, or none if the back end cannot tell.
  std::vector<double> time_steps(std::span<const Tensor> inputs);
  Profile profile(std::span<const Tensor> inputs, const ProfileOptions& options);
  std::vector<Profile::Transfer> transfers(std::span<const Tensor> inputs);

  const std::vector<ProgramInput>& inputs() const;
  const Tracer& tracer() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace roost
