#include "graph/verify.h"

#include <algorithm>
#include <array>
#include <limits>

#include "graph/polynomial.h"
#include "graph/quantized/operands.h"
#include "tensor/fail.h"

namespace roost {
namespace {

std::int64_t count_of(const Dims& shape) {
  std::int64_t count = 1;
  for (const Dim& dim : shape) count = checked_multiply(count, dim.hint());
  return count;
}

// Kernels multiply sizes, strides and counts of bytes with no check, even beside an empty axis.
void check_size(const Node& node, const Shape& shape) {
  // Nothing stores a view, and a gather's has the axes of both its data and its result.
  const std::int64_t most = std::holds_alternative<View>(node.op)
                                ? std::numeric_limits<std::int64_t>::max()
                                : std::int64_t{1} << 52;
  // An empty input may stand for a list of numbers.
  const bool is_fed = std::holds_alternative<Input>(node.op);
  std::int64_t count = 1;
  for (const std::int64_t size : shape) {
    if (size < 0) fail("the shape {} has a negative size", to_string(shape));
    if (size == 0 && is_fed) return;
    if (size > most / count) fail("the shape {} has too many elements", to_string(shape));
    count *= std::max<std::int64_t>(size, 1);
  }
}

// Sizes are compared by their hints: dims that a guard makes equal may be spelled differently.
class Verifier {
 public:
  explicit Verifier(const Node& node) : node_(node), shape_(hints(node.shape)) {}

  template <class Source>
  bool operator()(const Source& /*source*/) const {
    return node_.inputs.empty();
  }

  bool operator()(const View& view) const {
    if (node_.inputs.size() != 1 || hints(view.layout.shape) != shape_) return false;
    if (count_of(node_.shape) == 0) return true;
    std::int64_t lowest = view.layout.offset.hint();
    std::int64_t highest = lowest;
    for (int axis = 0; axis < view.layout.rank(); ++axis) {
      const std::int64_t reach =
          checked_multiply(view.layout.strides[axis].hint(), shape_[axis] - 1);
      std::int64_t& end = reach < 0 ? lowest : highest;
      end = checked_add(end, reach);
    }
    return lowest >= 0 && highest < count_of(node_.inputs[0].shape());
  }

  bool operator()(const Map& /*map*/) const { return inputs_match_from(0); }
  bool operator()(const Softmax& /*softmax*/) const { return inputs_match_from(0); }
  bool operator()(const Norm& /*norm*/) const { return inputs_match_from(0); }
  bool operator()(const GroupNorm& norm) const {
    return inputs_match_from(0) && shape_.size() == 4 && shape_[3] % norm.width == 0;
  }

  bool operator()(const Scan& /*scan*/) const { return inputs_match_from(0); }
  bool operator()(const Sort& /*sort*/) const { return inputs_match_from(0); }
  bool operator()(const Scatter& scatter) const {
    // The builder widens what it reduces, so kernels combine whole words.
    return input(0) == shape_ && input(1) == input(2) &&
           (!scatter.in_place || node_.inputs[0].as<Input>() != nullptr) &&
           (!scatter.reduction || size_of(node_.dtype) >= 4);
  }

  bool operator()(const Append& append) const {
    Shape part = input(1);
    const std::int64_t end = append.position.hint() + part.at(append.axis);
    part[append.axis] = shape_.at(append.axis);
    return input(0) == shape_ && part == shape_ && end <= shape_[append.axis];
  }

  bool operator()(const Gather& /*gather*/) const {
    return inputs_match_from(1) && starts_with_result(0, node_.inputs.size() - 1);
  }

  bool operator()(const Reduce& reduce) const { return starts_with_result(0, reduce.axis_count); }

  bool operator()(const Concat& concat) const {
    std::int64_t total = 0;
    for (std::size_t part = 0; part < node_.inputs.size(); ++part) {
      Shape shape = input(part);
      total += std::exchange(shape.at(concat.axis), shape_.at(concat.axis));
      if (shape != shape_) return false;
    }
    return total == shape_[concat.axis];
  }

  bool operator()(const MatMul& matmul) const {
    if (!accumulates(matmul)) return false;
    const ContractionOperands in(node_);
    Shape a = shape_of(in.a, 1);
    Shape b = shape_of(in.b, 2);
    if (a.size() < 2 || b.size() != a.size() || a.back() != b[b.size() - 2]) return false;
    a.back() = b.back();
    b[b.size() - 2] = a[a.size() - 2];
    return a == shape_ && b == shape_;
  }

  bool operator()(const Conv& conv) const {
    if (!accumulates(conv) || !slides(conv.window)) return false;
    const ContractionOperands in(node_);
    const Shape x = shape_of(in.a, 1);
    const Shape weight = shape_of(in.b, 1);
    return x.size() == shape_.size() && weight.size() == shape_.size() &&
           weight.front() == shape_.back() && weight.back() * conv.groups == x.back();
  }

  bool operator()(const Pool& pool) const {
    return slides(pool.window) && input(0).back() == shape_.back();
  }

  bool operator()(const Scanned& scanned) const {
    return node_.inputs.size() == 1 &&
           scanned.offset.hint() + count_of(node_.shape) <= count_of(node_.inputs[0].shape());
  }

  bool operator()(const Carried& /*carried*/) const {
    return node_.inputs.size() == 1 && count_of(node_.inputs[0].shape()) == count_of(node_.shape);
  }

  bool operator()(const Loop& loop) const {
    if (loop.trips.hint() < 1) return false;
    if (!loop.stacks) return input(loop.source) == shape_;
    return shape_.at(0) == loop.trips.hint() &&
           count_of(node_.shape) / shape_[0] >= count_of(node_.inputs.at(loop.source).shape());
  }

  bool operator()(const Recurrence& op) const {
    if (shape_.size() != 4 || node_.dtype != DType::float32) return false;
    const auto [rows, batch, directions, size] =
        std::array{shape_[0], shape_[1], shape_[2], shape_[3]};
    const std::int64_t steps = rows - op.states();
    return steps > 0 &&
           input(Recurrence::kInputs) == Shape{steps, batch, directions, op.gates() * size} &&
           input(Recurrence::kWeights) == Shape{directions, size, op.gates() * size} &&
           input(Recurrence::kBias) == Shape{directions, size} &&
           input(Recurrence::kStates) == Shape{op.states(), batch, directions, size} &&
           input(Recurrence::kLive) == Shape{steps, batch};
  }

  bool operator()(const Attention& attention) const {
    if (attention.operands.size() != node_.inputs.size()) return false;
    const AttentionOperands in(node_);
    const auto has = [](const Value* operand, const Shape& shape) {
      return operand == nullptr || hints(operand->shape()) == shape;
    };
    const Shape q = hints(in.query.shape());
    const Shape v = hints(in.value.shape());
    if (q.size() != 4 || v.size() != 4) return false;
    const bool is_paged = in.pages != nullptr;
    const std::int64_t keys = is_paged ? in.pages->dim(-1).hint() : v[2];
    return shape_ == Shape{q[0], q[2], q[1], v[3]} && has(&in.key, {v[0], v[1], v[2], q[3]}) &&
           v[0] == (is_paged ? 1 : q[0]) && (v[1] == q[1] || q[1] % v[1] == 0) &&
           has(in.bias, {q[0], q[1], q[2], keys}) && has(in.spans, {q[0], q[1], q[2], 3}) &&
           has(in.pages, {q[0], keys}) && has(in.sinks, {q[0], q[1], q[2], 1});
  }

 private:
  Shape input(std::size_t index) const { return hints(node_.inputs.at(index).shape()); }

  bool inputs_match_from(std::size_t first) const {
    for (std::size_t index = first; index < node_.inputs.size(); ++index) {
      if (input(index) != shape_) return false;
    }
    return node_.inputs.size() > first;
  }

  bool starts_with_result(std::size_t index, std::size_t more_axes) const {
    const Shape shape = input(index);
    return shape.size() == shape_.size() + more_axes &&
           std::equal(shape_.begin(), shape_.end(), shape.begin());
  }

  bool accumulates(const Contraction& op) const {
    if (op.operands.size() != node_.inputs.size() || !suits_accumulator(op)) return false;
    const ContractionOperands in(node_);
    const auto is_narrow = [&](const Factor& x) {
      if (node_.dtype == DType::float32) return !x.format && is_float8(x.values.dtype());
      return !x.format && node_.dtype == DType::int32 && is_integer(x.values.dtype()) &&
             size_of(x.values.dtype()) == size_of(in.a.values.dtype()) &&
             size_of(x.values.dtype()) < size_of(op.accumulator);
    };
    const auto suits = [&](const Factor& x) {
      if (!x.format) return x.values.dtype() == node_.dtype;
      if (x.scales && !is_float(x.scales->dtype())) return false;
      return is_float(node_.dtype) || (!x.scales && !is_float(x.values.dtype()));
    };
    return (is_narrow(in.a) && is_narrow(in.b)) || (suits(in.a) && suits(in.b) && !in.padding);
  }

  // Floats times blocks of codes may be summed as integers, once the floats are rounded to int8.
  bool suits_accumulator(const Contraction& op) const {
    const DType usual = accumulator_for(node_.dtype);
    return op.accumulator == usual || (op.accumulator == DType::int32 && usual == DType::float32 &&
                                       !op.a_format && op.b_format && op.b_format->block > 1);
  }

  // That of the numbers it stands for, or no axes if its parts do not suit each other.
  static Shape shape_of(const Factor& x, std::size_t depth_from_end) {
    Shape shape = hints(x.values.shape());
    if (!x.format) return x.zero_points || x.scales ? Shape() : shape;
    const CodeFormat& format = *x.format;
    const bool fills_elements =
        format.bits == 2 || format.bits == 4
            ? x.values.dtype() == DType::uint8
            : format.bits == 8 * static_cast<int>(size_of(x.values.dtype()));
    if (!fills_elements || shape.size() < depth_from_end || format.block < 1) return {};
    if (format.codebook && (format.bits != 4 || !x.scales || x.zero_points)) return {};
    const std::size_t axis = shape.size() - depth_from_end;
    shape[axis] *= format.codes_per_element();
    Shape blocks = shape;
    blocks[axis] /= format.block;
    const auto has_blocks = [&](const auto& part) {
      return !part || hints(part->shape()) == blocks;
    };
    const bool is_whole =
        shape[axis] % format.block == 0 && format.block % format.codes_per_element() == 0;
    return is_whole && has_blocks(x.zero_points) && has_blocks(x.scales) ? shape : Shape();
  }

  bool slides(const Window& window) const {
    if (shape_.size() != window.size() + 2 || input(0).size() != shape_.size()) return false;
    for (std::size_t axis = 0; axis < window.size(); ++axis) {
      if (window[axis].output.hint() != shape_[axis + 1]) return false;
    }
    return input(0).front() == shape_.front();
  }

  const Node& node_;
  Shape shape_;
};

}  // namespace

void verify(const Node& node) {
  const Shape shape = hints(node.shape);
  check_size(node, shape);
  if (std::visit(Verifier(node), node.op)) return;
  std::string inputs;
  for (const Value input : node.inputs) inputs += " " + shape_text(input);
  fail("internal error: {} of{} cannot give {}", name_of(node.op), inputs, to_string(shape));
}

}  // namespace roost
