#include "runtime/feed.h"

#include <algorithm>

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

void check_input(const ValueInfo& declared, const Maps& maps) {
  if (maps.keys.dtype() != declared.key_dtype || maps.values.dtype() != declared.dtype) {
    fail("input \"{}\" maps {} to {}, but the model's maps {} to {}", declared.name,
         name_of(maps.keys.dtype()), name_of(maps.values.dtype()),
         name_of(declared.key_dtype.value()), name_of(declared.dtype));
  }
  const Shape& shape = maps.values.shape();
  if (shape.size() != (declared.sequence ? 2 : 1) || maps.keys.shape() != Shape{shape.back()}) {
    fail("input \"{}\" has keys {} and values {}, but must have [K] and {}", declared.name,
         to_string(maps.keys.shape()), to_string(shape), declared.sequence ? "[N, K]" : "[K]");
  }
}

void check_input(const ValueInfo& declared, const AnyValue& value) {
  const auto* tensor = std::get_if<Tensor>(&value);
  const auto* sequence = std::get_if<std::vector<Tensor>>(&value);
  const auto* maps = std::get_if<Maps>(&value);
  if (std::holds_alternative<std::monostate>(value)) {
    if (!declared.optional) fail("input \"{}\" is empty, but it is not optional", declared.name);
  } else if (declared.key_dtype.has_value() != (maps != nullptr)) {
    fail("input \"{}\" must {}be a map", declared.name, maps != nullptr ? "not " : "");
  } else if (maps != nullptr) {
    check_input(declared, *maps);
  } else if (declared.sequence != (sequence != nullptr)) {
    fail("input \"{}\" must be a {}", declared.name, declared.sequence ? "sequence" : "tensor");
  } else if (tensor != nullptr) {
    check_input(declared, *tensor);
  } else {
    // Exporters declare the shape of one element, which the others need not have.
    const ValueInfo element{declared.name, declared.dtype};
    for (const Tensor& part : *sequence) check_input(element, part);
  }
}

}  // namespace

std::vector<Tensor> only_tensors(std::vector<AnyValue> outputs) {
  std::vector<Tensor> tensors;
  for (AnyValue& output : outputs) {
    auto* tensor = std::get_if<Tensor>(&output);
    if (tensor == nullptr) {
      fail("output {} is a sequence, a map or an empty optional, which only run_any gives",
           tensors.size());
    }
    tensors.push_back(std::move(*tensor));
  }
  return tensors;
}

std::string quoted_names(std::span<const ValueInfo> values) {
  constexpr std::size_t kMostNames = 12;
  std::string text;
  for (std::size_t i = 0; i < std::min(values.size(), kMostNames); ++i) {
    text += fmt::format("{}\"{}\"", i == 0 ? "" : ", ", values[i].name);
  }
  if (values.size() > kMostNames) text += fmt::format(" and {} more", values.size() - kMostNames);
  return text.empty() ? "none" : text;
}

FeedChecker::FeedChecker(const onnx::Model& model, ScalarInputs scalars)
    : inputs_(model.inputs()), required_(inputs_.size()) {
  inputs_.insert(inputs_.end(), model.overridable_inputs().begin(),
                 model.overridable_inputs().end());
  for (int i = 0; i < std::ssize(inputs_); ++i) {
    ValueInfo& input = inputs_[i];
    if (scalars == ScalarInputs::any_shape && input.shape && input.shape->empty())
      input.shape.reset();
    positions_.emplace(input.name, i);
    if (input.sequence || input.optional || input.key_dtype || input.dtype == DType::string) {
      only_numeric_tensors_ = false;
    }
  }
}

Ordered<Tensor> FeedChecker::check(const Feed& feed) const { return order(feed); }

Ordered<AnyValue> FeedChecker::check(const AnyFeed& feed) const {
  AnyFeed complete = feed;
  for (const ValueInfo& input : std::span(inputs_).first(required_)) {
    const auto is_given = [&](const auto& entry) { return entry.first == input.name; };
    if (input.optional && std::none_of(feed.begin(), feed.end(), is_given)) {
      complete.emplace_back(input.name, AnyValue());
    }
  }
  return order(complete);
}

template <class Given>
Ordered<Given> FeedChecker::order(const std::vector<std::pair<std::string, Given>>& feed) const {
  std::vector<const Given*> given(inputs_.size());
  std::size_t position = 0;
  for (const auto& [name, value] : feed) {
    // Most feeds are in the model's own order, which saves hashing their names.
    if (position == inputs_.size() || inputs_[position].name != name) {
      const auto found = positions_.find(name);
      if (found == positions_.end()) {
        fail("unknown input \"{}\": the model's inputs are {}", name,
             quoted_names(std::span(inputs_).first(required_)));
      }
      position = found->second;
    }
    if (std::exchange(given[position], &value) != nullptr) {
      fail("input \"{}\" is given twice", name);
    }
    check_input(inputs_[position++], value);
  }

  Ordered<Given> ordered;
  ordered.values.reserve(feed.size());
  std::vector<ValueInfo> missing;
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (given[i] != nullptr) {
      ordered.values.push_back(*given[i]);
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
    if (input.optional) continue;
    if (input.sequence || input.key_dtype || input.dtype == DType::string) {
      fail("input \"{}\" is not a tensor of numbers, so a feed is needed", input.name);
    }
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
