#include "runtime/derived_symbols.h"

#include <algorithm>
#include <cstdlib>
#include <unordered_map>
#include <utility>

#include "graph/build.h"
#include "tensor/fail.h"

namespace roost {
namespace {

// Beyond this, a number is a model's way to write "to the end", and products of it overflow.
constexpr std::int64_t kLargestSymbol = std::int64_t{1} << 30;

bool suits_symbol(std::int64_t value) {
  return value != 0 && -kLargestSymbol <= value && value <= kLargestSymbol;
}

std::int64_t number_at(const Tensor& list, std::size_t position) {
  return load_scalar(DType::int64, list.bytes().data() + position * sizeof(std::int64_t)).integer;
}

}  // namespace

DerivedSymbols::Formula DerivedSymbols::formula_of(Value scalar) {
  Formula formula;
  std::unordered_map<int, int> positions;
  for (const Value value : reachable({scalar})) {
    const Node& node = value.node();
    positions.emplace(node.id, static_cast<int>(formula.size()));
    Term& term = formula.emplace_back(Term{node.op, node.dtype, dims_of(node)});
    // All that these two hold is among the dims, whose spelling may change.
    if (value.as<View>() != nullptr) term.op = View{};
    if (value.as<DimValues>() != nullptr) term.op = DimValues{};
    term.dims.emplace_back(value.rank());
    for (const Value input : node.inputs) term.inputs.push_back(positions.at(input.id()));
  }
  return formula;
}

bool DerivedSymbols::same(const Formula& a, const Formula& b, Guards& guards) {
  const auto same_dim = [&](const Dim& x, const Dim& y) {
    return x.hint() == y.hint() && (x == y || guards.resolve(x) == guards.resolve(y));
  };
  return std::ranges::equal(a, b, [&](const Term& x, const Term& y) {
    return x.dtype == y.dtype && x.inputs == y.inputs && x.op == y.op &&
           std::ranges::equal(x.dims, y.dims, same_dim);
  });
}

Dims DerivedSymbols::derive(const Values& scalars, Guards& guards, const Runner& run) {
  Dims dims(scalars.size());
  std::vector<std::pair<std::size_t, Formula>> missing;
  Values parts;
  for (std::size_t i = 0; i < scalars.size(); ++i) {
    Formula formula = formula_of(scalars[i]);
    const auto known = std::ranges::find_if(derivations_, [&](const Derivation& other) {
      return same(formula, other.formula, guards);
    });
    if (known != derivations_.end()) {
      dims[i] = guards.resolve(known->dim);
    } else {
      missing.emplace_back(i, std::move(formula));
      parts.push_back(reshape(cast(scalars[i], DType::int64), {1}));
    }
  }
  if (missing.empty()) return dims;

  const Graph& graph = scalars.front().graph();
  Batch batch{HostComputation({concat(std::move(parts), 0)}, guards)};
  const Tensor values = run(batch.computation).front();
  for (auto& [i, formula] : missing) {
    const std::int64_t value = number_at(values, batch.numbers.size());
    const bool is_symbol = scalars[i].dtype() != DType::boolean && suits_symbol(value);
    dims[i] = is_symbol ? guards.add_symbol(std::abs(value)) * (value < 0 ? -1 : 1) : value;
    batch.numbers.push_back({dims[i], graph.origin_name(scalars[i].node().origin)});
    derivations_.push_back({std::move(formula), dims[i]});
  }
  batches_.push_back(std::move(batch));
  return dims;
}

void DerivedSymbols::finish(Guards& guards) {
  for (const auto& [formula, dim] : std::exchange(derivations_, {})) {
    for (const Term& term : formula) {
      if (const auto* input = std::get_if<Input>(&term.op)) {
        inputs_[input->index] |= !guards.resolve(dim).is_constant();
      }
    }
  }
}

bool DerivedSymbols::append(std::span<const Tensor> feed, const Guards& guards,
                            Shape& symbols) const try {
  std::size_t checked = 0;
  for (const auto& [computation, numbers] : batches_) {
    // A computation rests on the guards that came before it.
    if (!guards.hold(symbols, std::exchange(checked, symbols.size()))) return false;
    const Tensor values = computation.run(feed, symbols).front();
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      const std::int64_t value = number_at(values, i);
      const Dim& dim = numbers[i].dim;
      if (dim.is_constant()) {
        if (value != dim.hint()) return false;
      } else {
        if (!suits_symbol(value) || (value < 0) != (dim.hint() < 0)) return false;
        symbols.push_back(std::abs(value));
      }
    }
  }
  return guards.hold(symbols, checked);
} catch (const Error&) {
  return false;  // An index was out of range; compiling for this feed will say where.
}

std::vector<std::string> DerivedSymbols::describe() const {
  std::vector<std::string> lines;
  for (const Batch& batch : batches_) {
    for (const auto& [dim, origin] : batch.numbers) {
      lines.push_back(
          fmt::format("{} == what the host computes for \"{}\"", to_string(dim), origin));
    }
  }
  return lines;
}

}  // namespace roost
