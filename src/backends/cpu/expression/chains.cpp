#include "backends/cpu/expression/chains.h"

#include <span>
#include <utility>

namespace roost::cpu {
namespace {

using simd::Link;

std::span<int> operands_of(Operation& operation) {
  return std::span(operation.operands).first(operation.operand_count);
}

bool commutes(Link link) {
  return link == Link::add || link == Link::mul || link == Link::add_int32;
}

/// `first` gives the first operand of `second`.
Operation joined(Operation first, Operation second) {
  for (const int operand : operands_of(second).subspan(1))
    first.operands.at(first.operand_count++) = operand;
  first.links.insert(first.links.end(), second.links.begin(), second.links.end());
  first.element_bytes = second.element_bytes;
  first.loop = nullptr;
  return first;
}

/// For each operation, a bit for each axis along which it varies.
std::vector<std::uint64_t> varying_axes(Code& code, const Dims& shape) {
  using Kind = Operation::Kind;
  std::vector<std::uint64_t> found;
  for (Operation& operation : code.operations) {
    const Kind kind = operation.kind;
    const bool has_access =
        kind == Kind::load || kind == Kind::index || kind == Kind::gather || kind == Kind::take;
    std::uint64_t axes = 0;
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      const bool varies = has_access
                              ? code.accesses[operation.access]->access.layout.strides[axis] != 0
                              : kind == Kind::anchor;
      if (varies && shape[axis] != 1) axes |= std::uint64_t{1} << axis % 64;
    }
    for (const int operand : operands_of(operation)) axes |= found[operand];
    found.push_back(axes);
  }
  return found;
}

void remove(std::vector<Operation>& operations, const std::vector<bool>& is_gone) {
  std::vector<int> positions(operations.size());
  std::vector<Operation> kept;
  for (std::size_t index = 0; index < operations.size(); ++index) {
    if (is_gone[index]) continue;
    positions[index] = static_cast<int>(kept.size());
    for (int& operand : operands_of(operations[index])) operand = positions[operand];
    kept.push_back(std::move(operations[index]));
  }
  operations = std::move(kept);
}

}  // namespace

std::vector<Link> links_of(Function function, DType lane) {
  if (lane == DType::int32 && function == Function::add) return {Link::add_int32};
  if (lane != DType::float32) return {};
  switch (function) {
    case Function::add: return {Link::add};
    case Function::sub: return {Link::sub};
    case Function::mul: return {Link::mul};
    case Function::div: return {Link::div};
    case Function::min: return {Link::min};
    case Function::max: return {Link::max};
    case Function::round: return {Link::round};
    default: return {};
  }
}

std::vector<Link> links_of_cast(DType from, DType to) {
  if (from == DType::int32 && to == DType::float32) return {Link::int32_to_float};
  if (from == DType::int8 && to == DType::int32) return {Link::from_int8};
  if (from == DType::uint8 && to == DType::int32) return {Link::from_uint8};
  return {};
}

void join_chains(Code& code, const Dims& shape) {
  std::vector<Operation>& operations = code.operations;
  const std::vector<std::uint64_t> axes = varying_axes(code, shape);
  std::vector<int> readers(operations.size());
  for (Operation& operation : operations) {
    for (const int operand : operands_of(operation)) ++readers[operand];
  }
  std::vector<bool> is_gone(operations.size());
  for (std::size_t index = 0; index < operations.size(); ++index) {
    Operation& operation = operations[index];
    if (operation.links.empty()) continue;
    const Link link = operation.links.front();
    const auto continues = [&](int source) {
      const Operation& before = operations[source];
      // What is broadcast is better computed once.
      if (readers[source] > 1 || before.links.empty() || axes[source] != axes[index]) return false;
      // After a bitcast, bytes are not what their lanes hold.
      const Link last = before.links.back();
      if (link == Link::from_int8) return last == Link::to_int8;
      if (link == Link::from_uint8) return last == Link::to_uint8;
      return before.operand_count < Operation::kMostOperands;
    };
    auto& operands = operation.operands;
    if (commutes(link) && !continues(operands[0]) && continues(operands[1]))
      std::swap(operands[0], operands[1]);
    const int source = operands[0];
    if (!continues(source)) continue;
    is_gone[source] = true;
    operation = joined(std::move(operations[source]), operation);
  }
  remove(operations, is_gone);
}

}  // namespace roost::cpu
