#include "runtime/feed.h"

#include "graph/build.h"
#include "tensor/fail.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

std::string declared_text(const std::vector<DeclaredDim>& shape) {
  std::string text;
  for (const DeclaredDim& dim : shape) {
    if (!text.empty()) text += ", ";
    if (const auto* size = std::get_if<std::int64_t>(&dim)) {
      text += std::to_string(*size);
    } else {
      const auto* name = std::get_if<std::string>(&dim);
      text += name != nullptr ? *name : "?";
    }
  }
  return "[" + text + "]";
}

void check_input(const ValueInfo& declared, const Tensor& tensor) {
  if (tensor.dtype() != declared.dtype) {
    fail("input \"{}\" is {}, but the model takes {}", declared.name, name_of(tensor.dtype()),
         name_of(declared.dtype));
  }
  if (!declared.shape) return;
  const Shape& shape = tensor.shape();
  bool fits = shape.size() == declared.shape->size();
  for (std::size_t axis = 0; fits && axis < shape.size(); ++axis) {
    const auto* size = std::get_if<std::int64_t>(&(*declared.shape)[axis]);
    fits = size == nullptr || *size == shape[axis];
  }
  if (!fits) {
    fail("input \"{}\" has shape {}, but the model takes {}", declared.name, to_string(shape),
         declared_text(*declared.shape));
  }
}

}  // namespace

std::string quoted_names(std::span<const ValueInfo> values) {
  constexpr std::size_t kMostNames = 12;
  std::string text;
  for (std::size_t i = 0; i < std::min(values.size(), kMostNames); ++i) {
    text += fmt::format("{}\"{}\"", i == 0 ? "" : ", ", values[i].name);
  }
  if (values.size() > kMostNames) text += fmt::format(" and {} more", values.size() - kMostNames);
  return text.empty() ? "none" : text;
}

FeedChecker::FeedChecker(const onnx::Model& model)
    : inputs_(model.inputs()), required_(inputs_.size()) {
  inputs_.insert(inputs_.end(), model.overridable_inputs().begin(),
                 model.overridable_inputs().end());
  for (int i = 0; i < std::ssize(inputs_); ++i) positions_.emplace(inputs_[i].name, i);
}

OrderedFeed FeedChecker::check(const Feed& feed) const {
  std::vector<const Tensor*> given(inputs_.size());
  for (const auto& [name, tensor] : feed) {
    const auto position = positions_.find(name);
    if (position == positions_.end()) {
      fail("unknown input \"{}\": the model's inputs are {}", name,
           quoted_names(std::span(inputs_).first(required_)));
    }
    if (std::exchange(given[position->second], &tensor) != nullptr) {
      fail("input \"{}\" is given twice", name);
    }
    check_input(inputs_[position->second], tensor);
  }

  OrderedFeed ordered;
  ordered.tensors.reserve(feed.size());
  std::vector<ValueInfo> missing;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (given[i] != nullptr) {
      ordered.tensors.push_back(*given[i]);
      if (i >= required_) ordered.overrides.push_back(static_cast<int>(i));
    } else if (i < required_) {
      missing.push_back(inputs_[i]);
    }
  }
  if (!missing.empty()) {
    fail("missing input{} {}", missing.size() == 1 ? "" : "s", quoted_names(missing));
  }
  return ordered;
}

std::vector<int> FeedChecker::positions(const std::vector<int>& overrides) const {
  std::vector<int> all = axis_range(0, static_cast<int>(required_));
  all.insert(all.end(), overrides.begin(), overrides.end());
  return all;
}

std::vector<ProgramInput> FeedChecker::program_inputs(const std::vector<int>& overrides) const {
  std::vector<ProgramInput> result;
  for (const int position : positions(overrides)) {
    const ValueInfo& declared = inputs_[position];
    ProgramInput& input = result.emplace_back(ProgramInput{declared.name});
    for (const DeclaredDim& dim : declared.shape.value_or(std::vector<DeclaredDim>())) {
      input.dynamic.push_back(!std::holds_alternative<std::int64_t>(dim));
    }
  }
  return result;
}

Feed FeedChecker::assumed_feed() const {
  constexpr std::int64_t kBatch = 1;
  constexpr std::int64_t kLength = 64;
  std::unordered_map<std::string, std::int64_t> named;
  Feed feed;
  for (const ValueInfo& input : std::span(inputs_).first(required_)) {
    if (!input.shape) fail("input \"{}\" declares no shape, so a feed is needed", input.name);
    Shape shape;
    for (const DeclaredDim& dim : *input.shape) {
      std::int64_t size = shape.empty() ? kBatch : kLength;
      if (const auto* fixed = std::get_if<std::int64_t>(&dim)) size = *fixed;
      if (const auto* name = std::get_if<std::string>(&dim)) {
        size = named.emplace(*name, size).first->second;
      }
      shape.push_back(size);
    }
    // One zero stands for all of them, however large the model says they are.
    static constexpr double kZero = 0;
    const Shape strides(shape.size(), 0);
    feed.emplace_back(input.name,
                      strided_view(host_view(&kZero, input.dtype, {}, nullptr), shape, strides, 0));
  }
  return feed;
}

}  // namespace roost
