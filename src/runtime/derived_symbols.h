#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "runtime/host_computation.h"

namespace roost {

/// The symbols of a plan that the host computes for each feed. They follow those of the inputs.
class DerivedSymbols {
 public:
  /// Runs a computation for the feed being compiled for.
  using Runner = std::function<std::vector<Tensor>(const HostComputation&)>;

  /// As Graph::Deriver. An equal computation gets the same dim, also in a later trace.
  Dims derive(const Values& scalars, Guards& guards, const Runner& run);
  /// Called after the last trace.
  void finish(Guards& guards);

  /// Appends their values, if this feed passes the guards on them and on the symbols before them.
  bool append(std::span<const Tensor> feed, const Guards& guards, Shape& symbols) const;

  /// The inputs whose elements they follow from, each with whether a symbol is left to vary.
  const std::map<int, bool>& inputs() const { return inputs_; }
  std::vector<std::string> describe() const;

 private:
  /// A node that outlives its graph. Its inputs are positions in its formula.
  struct Term {
    Op op;
    DType dtype;
    Dims dims;
    std::vector<int> inputs;
  };
  using Formula = std::vector<Term>;
  struct Derivation {
    Formula formula;
    Dim dim;
  };
  struct Number {
    /// A symbol, a negated symbol, or the one value that the plan serves.
    Dim dim;
    /// The node that first needed it.
    std::string origin;
  };
  /// Numbers that were asked for together. Those of a later batch may follow from them.
  struct Batch {
    HostComputation computation;
    std::vector<Number> numbers;
  };

  static Formula formula_of(Value scalar);
  static bool same(const Formula& a, const Formula& b, Guards& guards);

  std::vector<Derivation> derivations_;
  std::vector<Batch> batches_;
  std::map<int, bool> inputs_;
};

}  // namespace roost
