#include "graph/shape_arithmetic.h"

#include <algorithm>
#include <limits>

#include "graph/build.h"
#include "graph/reductions.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

constexpr std::int64_t kMostElements = 64;

std::optional<std::int64_t> small_count(DType dtype, const Dims& shape) {
  if (!is_integer(dtype) && dtype != DType::boolean) return std::nullopt;
  if (!std::all_of(shape.begin(), shape.end(), [](const Dim& dim) { return dim.is_constant(); })) {
    return std::nullopt;
  }
  const std::int64_t count = element_count(shape).hint();
  return count <= kMostElements ? std::optional(count) : std::nullopt;
}

// Arithmetic that could wrap is left to the kernels, which do wrap.
bool is_modest(const Dim& dim) {
  constexpr std::int64_t kLimit = std::numeric_limits<std::int32_t>::max();
  return dim.hint() >= -kLimit && dim.hint() <= kLimit;
}

Dim truncated_div(Guards& guards, const Dim& a, const Dim& b) {
  if (guards.equal(b, 0)) return 0;
  const bool a_negative = guards.less(a, 0);
  const bool b_negative = guards.less(b, 0);
  const Dim magnitude = floor_div(a_negative ? -a : a, b_negative ? -b : b);
  return a_negative == b_negative ? magnitude : -magnitude;
}

Dim truth(bool value) { return value ? 1 : 0; }

std::optional<Dim> apply(Guards& guards, Function function, DType dtype, const Dims& x) {
  const bool logical = dtype == DType::boolean;
  switch (function) {
    case Function::cast: return logical ? truth(!guards.equal(x[0], 0)) : x[0];
    case Function::min: return guards.min(x[0], x[1]);
    case Function::max: return guards.max(x[0], x[1]);
    case Function::equal: return truth(guards.equal(x[0], x[1]));
    case Function::less: return truth(guards.less(x[0], x[1]));
    case Function::less_equal: return truth(guards.less_equal(x[0], x[1]));
    case Function::select: return x[0] == 0 ? x[2] : x[1];
    default: break;
  }
  if (logical) {
    switch (function) {
      case Function::bit_not: return truth(x[0] == 0);
      case Function::bit_and: return truth(x[0] != 0 && x[1] != 0);
      case Function::bit_or: return truth(x[0] != 0 || x[1] != 0);
      case Function::bit_xor: return truth(x[0] != x[1]);
      default: return std::nullopt;
    }
  }
  if (!std::all_of(x.begin(), x.end(), is_modest)) return std::nullopt;
  switch (function) {
    case Function::neg: return -x[0];
    case Function::abs: return guards.less(x[0], 0) ? -x[0] : x[0];
    case Function::add: return x[0] + x[1];
    case Function::sub: return x[0] - x[1];
    case Function::mul: return x[0] * x[1];
    case Function::div: return truncated_div(guards, x[0], x[1]);
    case Function::rem:
      return guards.equal(x[1], 0) ? 0 : x[0] - truncated_div(guards, x[0], x[1]) * x[1];
    default: return std::nullopt;
  }
}

class Folder {
 public:
  Folder(const Node& node, std::vector<Dims> inputs) : node_(node), inputs_(std::move(inputs)) {}

  std::optional<Dim> element(std::int64_t position) const {
    return std::visit([&](const auto& op) { return element(op, position); }, node_.op);
  }

 private:
  template <class Other>
  std::optional<Dim> element(const Other& /*op*/, std::int64_t /*position*/) const {
    return std::nullopt;
  }

  static std::optional<Dim> element(const Iota& /*iota*/, std::int64_t position) {
    return position;
  }

  std::optional<Dim> element(const View& view, std::int64_t position) const {
    Dim source = view.layout.offset;
    for (int axis = view.layout.rank(); axis-- > 0;) {
      const std::int64_t size = view.layout.shape[axis].hint();
      source = source + view.layout.strides[axis] * (position % size);
      position /= size;
    }
    if (!source.is_constant()) return std::nullopt;
    return inputs_[0][source.hint()];
  }

  std::optional<Dim> element(const Map& map, std::int64_t position) const {
    Dims operands;
    for (const Dims& input : inputs_) operands.push_back(input[position]);
    return apply(node_.graph->guards(), map.function, node_.dtype, operands);
  }

  std::optional<Dim> element(const Gather& gather, std::int64_t position) const {
    std::int64_t source = position;
    for (std::size_t index = 1; index < inputs_.size(); ++index) {
      const Dim& wanted = inputs_[index][position];
      if (!wanted.is_constant()) return std::nullopt;
      const std::int64_t extent = node_.inputs[0].shape()[node_.shape.size() + index - 1].hint();
      const std::int64_t cell =
          wanted.hint() + (gather.checked && gather.from_end && wanted.hint() < 0 ? extent : 0);
      if (cell < 0 || cell >= extent) return std::nullopt;
      source = source * extent + cell;
    }
    return inputs_[0][source];
  }

  std::optional<Dim> element(const Concat& concat, std::int64_t position) const {
    const auto from_axis = [&](const Dims& shape) {
      return element_count(std::span(shape).subspan(concat.axis)).hint();
    };
    const std::int64_t row = position / from_axis(node_.shape);
    position %= from_axis(node_.shape);
    for (std::size_t part = 0;; ++part) {
      const std::int64_t width = from_axis(node_.inputs[part].shape());
      if (position < width) return inputs_[part][row * width + position];
      position -= width;
    }
  }

  std::optional<Dim> element(const Reduce& reduce, std::int64_t position) const {
    if (!std::all_of(inputs_[0].begin(), inputs_[0].end(), is_modest)) return std::nullopt;
    const std::int64_t width = std::ssize(inputs_[0]) / element_count(node_.shape).hint();
    if (width == 0) return std::nullopt;
    if (reduce.reduction == Reduction::mean || reduce.reduction > Reduction::min)
      return std::nullopt;
    const Function function = function_of(reduce.reduction);
    std::optional<Dim> total = inputs_[0][position * width];
    for (std::int64_t i = 1; i < width && total; ++i) {
      total = apply(node_.graph->guards(), function, node_.dtype,
                    {*total, inputs_[0][position * width + i]});
    }
    return total;
  }

  const Node& node_;
  std::vector<Dims> inputs_;
};

bool holds_shapes(DType dtype) {
  return dtype == DType::int64 || dtype == DType::int32 || dtype == DType::boolean;
}

}  // namespace

std::optional<Dims> known_dims(Value x) {
  if (const auto* values = x.as<DimValues>()) return values->elements;
  const auto* constant = x.as<Constant>();
  const std::optional<std::int64_t> count = small_count(x.dtype(), x.shape());
  if (constant == nullptr || !count) return std::nullopt;
  Dims elements;
  for (std::int64_t i = 0; i < *count; ++i) {
    const std::byte* element = constant->tensor.state().data() + i * size_of(x.dtype());
    elements.emplace_back(load_scalar(x.dtype(), element).integer);
  }
  return elements;
}

std::optional<Dims> fold_shape_arithmetic(const Node& node) {
  const std::optional<std::int64_t> count = small_count(node.dtype, node.shape);
  if (!count || !holds_shapes(node.dtype)) return std::nullopt;
  if (node.inputs.empty() && !std::holds_alternative<Iota>(node.op)) return std::nullopt;
  std::vector<Dims> inputs;
  for (const Value input : node.inputs) {
    std::optional<Dims> known = holds_shapes(input.dtype()) ? known_dims(input) : std::nullopt;
    if (!known) return std::nullopt;
    inputs.push_back(std::move(*known));
  }
  const Folder folder(node, std::move(inputs));
  Dims elements;
  for (std::int64_t position = 0; position < *count; ++position) {
    const std::optional<Dim> element = folder.element(position);
    if (!element || (node.dtype == DType::int32 && !is_modest(*element))) return std::nullopt;
    elements.push_back(*element);
  }
  return elements;
}

}  // namespace roost
