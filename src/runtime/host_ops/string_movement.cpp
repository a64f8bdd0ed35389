// Ops that only move elements. Each string is given a number, the op's own lowering moves the
// numbers, and they are turned back.
#include <algorithm>
#include <map>
#include <numeric>

#include "onnx/registry.h"
#include "runtime/host_ops/host_ops.h"
#include "runtime/host_ops/strings.h"

namespace roost::segments {
namespace {

/// Says which of an op's inputs are moved. The others steer.
using IsMoved = bool (*)(int input);

class Numbering {
 public:
  /// In the order of the strings, and equal where they are.
  Tensor add_sorted(const Tensor& strings) {
    std::map<std::string_view, std::int64_t> numbers;
    for (const std::string_view text : keep(strings)) numbers[text];
    for (auto& [text, number] : numbers) {
      number = std::ssize(texts_);
      texts_.push_back(text);
    }
    onnx::Ints all;
    for (const std::string_view text : texts_of(strings)) all.push_back(numbers[text]);
    return tensor(all.data(), DType::int64, strings.shape(), host_device());
  }

  Tensor add(const Tensor& strings) {
    onnx::Ints all(strings.size());
    std::iota(all.begin(), all.end(), std::ssize(texts_));
    const std::span texts = keep(strings);
    texts_.insert(texts_.end(), texts.begin(), texts.end());
    return tensor(all.data(), DType::int64, strings.shape(), host_device());
  }

  Tensor strings(const Tensor& numbers) const {
    check_room(numbers.shape());
    std::vector<std::string_view> texts;
    for (const std::int64_t number : numbers.to_vector<std::int64_t>()) {
      texts.push_back(texts_.at(number));
    }
    return tensor_of(texts, numbers.shape());
  }

 private:
  std::span<const std::string_view> keep(const Tensor& strings) {
    return texts_of(sources_.emplace_back(strings));
  }

  std::vector<Tensor> sources_;
  /// What an op fills with is 0, which is the empty string.
  std::vector<std::string_view> texts_ = {""};
};

template <IsMoved kIsMoved>
Data move_strings(const HostContext& op) {
  const onnx::NodeDef& node = op.node();
  if (std::string_view(op.attribute("reduction", "none")) != "none" || op.has_attribute("value")) {
    fail("it cannot compute on strings");
  }
  // The results of an op's first half come before its own inputs.
  const int first_own = node.schema->measurement.result_count;
  const bool is_first_half = node.schema != onnx::find_op(node.domain, node.op_type);
  Numbering numbering;
  std::vector<std::optional<Tensor>> operands(op.input_count());
  for (int i = 0; i < op.input_count(); ++i) {
    if (!op.has_input(i)) continue;
    const Tensor input = op.read(i);
    const bool is_moved = i >= first_own && kIsMoved(i - first_own);
    if (is_moved != (input.dtype() == DType::string)) {
      fail("input \"{}\" is {}, but must be {}", node.inputs[i], name_of(input.dtype()),
           is_moved ? "strings, as another is" : "numbers");
    }
    operands[i] = input;
    if (is_moved) {
      operands[i] = node.op_type == "Unique" ? numbering.add_sorted(input) : numbering.add(input);
    }
  }
  Data results;
  for (const Tensor& result : op.compute_node(operands)) {
    const bool is_moved = !is_first_half && (results.empty() || node.op_type == "Split");
    results.push_back({is_moved ? numbering.strings(result) : result});
  }
  return results;
}

constexpr bool all(int /*input*/) { return true; }
constexpr bool first(int input) { return input == 0; }
constexpr bool third(int input) { return input == 2; }
constexpr bool first_and_third(int input) { return input == 0 || input == 2; }
constexpr bool all_but_first(int input) { return input > 0; }

}  // namespace

std::vector<HostOp> host_string_movement_ops() {
  std::vector<HostOp> ops = {{"Concat", move_strings<all>},
                             {"OneHot", move_strings<third>},
                             {"Where", move_strings<all_but_first>}};
  for (const char* name : {"Pad", "Scatter", "ScatterElements", "ScatterND"}) {
    ops.push_back({name, move_strings<first_and_third>});
  }
  for (const char* name : {"ArrayFeatureExtractor",
                           "CenterCropPad",
                           "Compress",
                           "DepthToSpace",
                           "DynamicSlice",
                           "Expand",
                           "ExpandDims",
                           "Flatten",
                           "Gather",
                           "GatherElements",
                           "GatherND",
                           "Reshape",
                           "ReverseSequence",
                           "Slice",
                           "SpaceToDepth",
                           "Split",
                           "Squeeze",
                           "Tile",
                           "Transpose",
                           "Trilu",
                           "UnfoldTensor",
                           "Unique",
                           "Unsqueeze"}) {
    ops.push_back({name, move_strings<first>});
  }
  return ops;
}

}  // namespace roost::segments
