#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/model.h"
#include "runtime/program.h"

namespace roost {

/// A feed in the model's order.
struct OrderedFeed {
  std::vector<Tensor> tensors;
  /// The positions, among all of the model's inputs, of the initializers that it overrides. Their
  /// tensors follow those of the required inputs.
  std::vector<int> overrides;
};

/// Checks feeds against what a model declares.
class FeedChecker {
 public:
  explicit FeedChecker(const onnx::Model& model);

  /// Raises an Error for an input that is missing, unknown, repeated, mistyped or misshapen.
  OrderedFeed check(const Feed& feed) const;

  /// For each tensor of a feed with these overrides, its position among the model's inputs.
  std::vector<int> positions(const std::vector<int>& overrides) const;
  std::vector<ProgramInput> program_inputs(const std::vector<int>& overrides) const;
  std::size_t input_count() const { return inputs_.size(); }

  /// Zeros, with guessed sizes for the dynamic axes.
  Feed assumed_feed() const;

 private:
  std::vector<ValueInfo> inputs_;
  std::size_t required_;
  std::unordered_map<std::string, int> positions_;
};

/// "a", "b", for an error that lists the choices.
std::string quoted_names(std::span<const ValueInfo> values);

}  // namespace roost
