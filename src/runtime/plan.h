#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "graph/backend.h"
#include "passes/append_in_place.h"
#include "passes/pipeline.h"
#include "runtime/derived_symbols.h"
#include "runtime/host_computation.h"
#include "runtime/overwrites.h"
#include "runtime/program.h"

namespace roost {

/// A compiled computation, and the feeds that it serves.
class Plan {
 public:
  struct Source {
    const std::vector<ProgramInput>& inputs;
    const Tracer& tracer;
    PipelineOptions pipeline;
  };

  /// Compiles for this feed, and for as many others as the guards allow.
  Plan(const Source& source, const Backend& backend, std::span<const Tensor> feed);

  /// The values of the symbols, if the plan serves this feed.
  std::optional<Shape> match(std::span<const Tensor> feed) const;
  /// Whether the inputs whose elements shaped the plan still hold the same ones, and the
  /// conditions that lowering asked have the same answers.
  bool data_matches(std::span<const Tensor> feed, const Shape& symbols) const;
  /// The elements that derived symbols follow from. With the shapes, they decide all symbols.
  std::vector<std::byte> fed_numbers(std::span<const Tensor> feed) const;
  /// Whether the feed has these, which came from one of the same shapes.
  bool has_numbers(std::span<const Tensor> feed, std::span<const std::byte> numbers) const;

  /// Its constants are dropped: the executable holds them as it needs them.
  const Schedule& schedule() const { return compiled_->schedule; }
  Executable& executable() const { return *compiled_->executable; }
  const CompiledSchedule& compiled() const { return *compiled_; }
  /// Null if there are none.
  const Overwrites* overwrites() const { return overwrites_.get(); }
  const Guards& guards() const { return guards_; }
  /// Each axis is a size, or a symbol of its own.
  const Dims& input_shape(int input) const { return inputs_[input].shape; }
  /// Whether the host reads its elements, and whether other ones then need another plan.
  bool decides(int input) const;
  bool is_fixed(int input) const;
  std::vector<std::string> describe_guards() const;

 private:
  struct ExpectedInput {
    DType dtype;
    Dims shape;
    std::optional<std::vector<std::byte>> elements;
  };

  void expect(const Tensor& tensor, const ProgramInput& input);
  Values trace(Graph& graph, const Tracer& tracer);

  Guards guards_;
  std::vector<ExpectedInput> inputs_;
  DerivedSymbols derived_;
  /// The last symbols.
  std::vector<Capacity> capacities_;
  std::optional<HostComputation> conditions_;
  std::unique_ptr<Overwrites> overwrites_;
  std::unique_ptr<CompiledSchedule> compiled_;
};

}  // namespace roost
