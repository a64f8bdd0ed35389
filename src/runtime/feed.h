#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "onnx/model.h"
#include "runtime/program.h"

namespace roost {

/// A feed in the model's order.
template <class Given>
struct Ordered {
  std::vector<Given> values;
  /// The positions, among all of the model's inputs, of the initializers that it overrides. Their
  /// values follow those of the required inputs.
  std::vector<int> overrides;
};

/// onnxruntime takes any shape for an input that is declared with no axes.
enum class ScalarInputs : bool { checked, any_shape };

/// Checks feeds against what a model declares.
class FeedChecker {
 public:
  FeedChecker(const onnx::Model& model, ScalarInputs scalars);

  /// Raises an Error for an input that is missing, unknown, repeated, mistyped or misshapen.
  /// The first is only for a model that takes only numeric tensors.
  Ordered<Tensor> check(const Feed& feed) const;
  Ordered<AnyValue> check(const AnyFeed& feed) const;
  bool takes_only_numeric_tensors() const { return only_numeric_tensors_; }

  /// For each tensor of a feed with these overrides, its position among the model's inputs.
  std::vector<int> positions(const std::vector<int>& overrides) const;
  std::vector<ProgramInput> program_inputs(const std::vector<int>& overrides) const;

  /// Zeros, with guessed sizes for the dynamic axes.
  Feed assumed_feed() const;

 private:
  template <class Given>
  Ordered<Given> order(const std::vector<std::pair<std::string, Given>>& feed) const;

  std::vector<ValueInfo> inputs_;
  std::size_t required_;
  std::unordered_map<std::string, int> positions_;
  bool only_numeric_tensors_ = true;
};

/// Raises an Error for a sequence or an empty optional.
std::vector<Tensor> only_tensors(std::vector<AnyValue> outputs);

/// "a", "b", for an error that lists the choices.
std::string quoted_names(std::span<const ValueInfo> values);

}  // namespace roost
