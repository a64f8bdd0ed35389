#include "graph/derived_dims.h"

#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "graph/build.h"
#include "tensor/tensor_state.h"

namespace roost {
namespace {

// Bounds the recursion. What lies deeper is computed whole.
constexpr int kDeepest = 128;

bool has_constant_shape(Value x) {
  return std::ranges::all_of(x.shape(), [](const Dim& dim) { return dim.is_constant(); });
}

class ElementFinder {
 public:
  Value find(Value x, std::int64_t position) {
    const std::pair key(x.id(), position);
    if (const auto known = found_.find(key); known != found_.end()) return known->second;
    std::optional<Value> element;
    if (depth_ < kDeepest) {
      ++depth_;
      element = std::visit([&](const auto& op) { return follow(op, x, position); }, x.node().op);
      --depth_;
    }
    return found_.emplace(key, element ? *element : view(x, {{}, {}, position})).first->second;
  }

 private:
  template <class Other>
  static std::optional<Value> follow(const Other& /*op*/, Value /*x*/, std::int64_t /*position*/) {
    return std::nullopt;
  }

  static std::optional<Value> follow(const Constant& constant, Value x, std::int64_t position) {
    const std::byte* element = constant.tensor.state().data() + position * size_of(x.dtype());
    return scalar(x.graph(), x.dtype(), load_scalar(x.dtype(), element));
  }

  static std::optional<Value> follow(const DimValues& values, Value x, std::int64_t position) {
    return x.graph().add(DimValues{{values.elements[position]}}, {}, x.dtype(), {});
  }

  std::optional<Value> follow(const Map& map, Value x, std::int64_t position) {
    Values operands;
    for (const Value operand : x.node().inputs) operands.push_back(find(operand, position));
    return x.graph().add(map, std::move(operands), x.dtype(), {});
  }

  std::optional<Value> follow(const View& view, Value x, std::int64_t position) {
    if (!has_constant_shape(x)) return std::nullopt;
    Dim source = view.layout.offset;
    for (int axis = view.layout.rank(); axis-- > 0;) {
      const std::int64_t size = view.layout.shape[axis].hint();
      source = source + view.layout.strides[axis] * (position % size);
      position /= size;
    }
    if (!source.is_constant()) return std::nullopt;
    return find(x.input(0), source.hint());
  }

  std::optional<Value> follow(const Concat& concat, Value x, std::int64_t position) {
    if (!std::ranges::all_of(x.node().inputs, has_constant_shape)) return std::nullopt;
    const auto width = [&](Value part) {
      return element_count(std::span(part.shape()).subspan(concat.axis)).hint();
    };
    const std::int64_t row = position / width(x);
    position %= width(x);
    for (const Value part : x.node().inputs) {
      if (position < width(part)) return find(part, row * width(part) + position);
      position -= width(part);
    }
    return std::nullopt;
  }

  std::optional<Value> follow(const Gather& gather, Value x, std::int64_t position) {
    const Value data = x.input(0);
    if (!has_constant_shape(data)) return std::nullopt;
    std::int64_t source = position;
    for (int index = 1; index < std::ssize(x.node().inputs); ++index) {
      const std::optional<Scalar> wanted = known_scalar(find(x.input(index), position));
      if (!wanted) return std::nullopt;
      const std::int64_t extent = data.dim(x.rank() + index - 1).hint();
      const bool from_end = gather.checked && gather.from_end && wanted->integer < 0;
      const std::int64_t cell = wanted->integer + (from_end ? extent : 0);
      if (cell < 0 || cell >= extent) return std::nullopt;
      source = source * extent + cell;
    }
    return find(data, source);
  }

  std::map<std::pair<int, std::int64_t>, Value> found_;
  int depth_ = 0;
};

// Dims can follow it, and then `7 * ceil(h / 7.0)` is known to divide by 7. Min, max and select
// are left to the host, where they cost no guard.
bool is_arithmetic(Value x) {
  const auto* map = x.as<Map>();
  return map != nullptr && x.dtype() == DType::int64 &&
         (map->function == Function::neg ||
          (map->function >= Function::add && map->function <= Function::rem));
}

// The scalars, and the operands of the arithmetic among them, each after its own operands.
Values terms_of(const Values& scalars) {
  std::map<int, Value> found;
  for (Values pending = scalars; !pending.empty();) {
    const Value x = pending.back();
    pending.pop_back();
    if (found.emplace(x.id(), x).second && is_arithmetic(x)) {
      pending.insert(pending.end(), x.node().inputs.begin(), x.node().inputs.end());
    }
  }
  Values terms;
  for (const auto& [id, term] : found) terms.push_back(term);
  return terms;
}

}  // namespace

Value element_of(Value x, std::int64_t position) { return ElementFinder().find(x, position); }

Dims derived_dims(Value x) {
  if (std::optional<Dims> known = known_dims(x)) return std::move(*known);
  Graph& graph = x.graph();
  for (const Dim& size : x.shape()) x.guards().fix(size);
  if (x.dtype() != DType::boolean) x = cast(x, DType::int64);
  ElementFinder finder;
  Values scalars;
  for (std::int64_t i = 0; i < element_count(x.shape()).hint(); ++i)
    scalars.push_back(finder.find(x, i));

  const Values terms = terms_of(scalars);
  std::unordered_map<int, Dim> dims;
  Values unknown;
  for (const Value term : terms) {
    if (const std::optional<Dims> known = known_dims(term)) {
      dims.emplace(term.id(), known->front());
    } else if (term.node().constant) {
      dims.emplace(term.id(), load_scalar(term.dtype(), graph.fix(term).bytes().data()).integer);
    } else if (!is_arithmetic(term)) {
      unknown.push_back(term);
    }
  }
  const Dims derived = graph.derive(unknown);
  for (std::size_t i = 0; i < unknown.size(); ++i) dims.emplace(unknown[i].id(), derived[i]);
  for (const Value term : terms) {
    if (dims.contains(term.id())) continue;
    Values operands;
    for (const Value operand : term.node().inputs) {
      operands.push_back(dim_value(graph, dims.at(operand.id())));
    }
    const std::optional<Dims> folded =
        known_dims(graph.add(term.node().op, std::move(operands), DType::int64, {}));
    dims.emplace(term.id(), folded ? folded->front() : graph.derive({term}).front());
  }

  Dims elements;
  for (const Value scalar : scalars) elements.push_back(dims.at(scalar.id()));
  return elements;
}

}  // namespace roost
