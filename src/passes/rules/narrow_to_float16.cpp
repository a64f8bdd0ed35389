#include <algorithm>
#include <limits>

#include "passes/patterns.h"
#include "passes/ranges.h"
#include "passes/rules/rules.h"

namespace roost {
namespace {

// The Attention whose bias this input is, if it is one.
const Attention* masked_by(Value node, int input) {
  const auto* attention = node.as<Attention>();
  const bool is_bias =
      attention != nullptr && attention->operands[input] == Attention::Operand::bias;
  return is_bias ? attention : nullptr;
}

// One by blocks of codes keeps the dtype that its model gives it.
bool is_unblocked_gemm(Value node) {
  return contraction_of(node.node().op) != nullptr &&
         !ContractionOperands(node.node()).b.is_blocked();
}

bool multiplies_matrices(Value node) {
  return (is_unblocked_gemm(node) || node.as<Attention>() != nullptr) &&
         node.dtype() == DType::float32 && !node.node().constant;
}

// Codes, zero points and scales stay as they are. What they stand for takes the node's dtype.
bool is_quantized_input(Value node, int input) {
  const Contraction* op = contraction_of(node.node().op);
  if (op == nullptr) return false;
  if (op->operands[input] == Contraction::Operand::a) return op->a_format.has_value();
  return op->operands[input] != Contraction::Operand::b || op->b_format.has_value();
}

// Its result is made of its inputs' elements, so they may as well be rounded before it.
bool only_selects(Value node) {
  const auto* pool = node.as<Pool>();
  return node.dtype() == DType::float32 &&
         (node.as<Concat>() != nullptr || (pool != nullptr && pool->reduction == Reduction::max));
}

// As a roll does, of what a kernel has just made.
bool only_moves(Value node) {
  if (node.as<Gather>() == nullptr || node.dtype() != DType::float32) return false;
  const Value data = viewed(node.input(0));
  return !data.node().constant && !data.node().inputs.empty() &&
         element_count(data.shape()) == element_count(node.shape());
}

// Its result is about as large as its inputs, so they fit in float16 if it does.
bool keeps_size(Value node) {
  return is_map(node, Function::add) || is_map(node, Function::max) ||
         is_map(node, Function::min) || is_map(node, Function::gelu) || only_selects(node);
}

bool is_widened(Value value) {
  value = viewed(value);
  return is_map(value, Function::cast) && value.input(0).dtype() == DType::float16;
}

// A constant may cancel most of what it is added to, which leaves its own rounding error. Only a
// matmul is known to have one as large already.
bool has_narrow_inputs(Value node) {
  const Values& inputs = node.node().inputs;
  const bool takes_constants =
      !is_map(node, Function::add) || std::any_of(inputs.begin(), inputs.end(), [](Value input) {
        if (!is_widened(input)) return false;
        return is_unblocked_gemm(viewed(viewed(input).input(0)));
      });
  return std::all_of(inputs.begin(), inputs.end(), [&](Value input) {
    return is_widened(input) || (takes_constants && viewed(input).node().constant);
  });
}

// A mask holds the lowest float32, which must not become -inf. Where -inf has a meaning of its own,
// that must not become finite either.
Value saturated(Value mask, const Attention& attention) {
  constexpr double kLowest = -65504;
  if (!attention.zero_masked_rows && !attention.skips_masked) return maximum(mask, kLowest);
  const Value nothing = scalar_like(mask, -std::numeric_limits<double>::infinity());
  return maximum(mask, select(equal(mask, nothing), nothing, kLowest));
}

// The cast goes under any view, where it can join the kernel that makes the value.
Value narrowed(Value value, const Attention* masked) {
  if (const auto* outer = value.as<View>()) {
    return view(narrowed(value.input(0), masked), outer->layout);
  }
  if (is_widened(value)) return value.input(0);
  return cast(masked != nullptr ? saturated(value, *masked) : value, DType::float16);
}

Value stored_narrow(Value value) {
  return cast(map(Function::copy, cast(value, DType::float16)), DType::float32);
}

Value in_float16(Value node) {
  Values inputs;
  for (const Value input : node.node().inputs) {
    const int i = static_cast<int>(inputs.size());
    inputs.push_back(is_quantized_input(node, i) ? input : narrowed(input, masked_by(node, i)));
  }
  return cast(node.graph().add(node.node().op, std::move(inputs), DType::float16, node.shape()),
              DType::float32);
}

// Of data that is stored in float16, and that would otherwise be stored again.
Value gathered_narrow(Value gather) {
  Values inputs = gather.node().inputs;
  inputs[0] = narrowed(inputs[0], nullptr);
  return cast(
      gather.graph().add(gather.node().op, std::move(inputs), DType::float16, gather.shape()),
      gather.dtype());
}

Value with_narrow_weights(Value recurrence) {
  Values inputs = recurrence.node().inputs;
  Value& weights = inputs[Recurrence::kWeights];
  if (weights.dtype() == DType::float32) weights = narrowed(weights, nullptr);
  return recurrence.graph().add(recurrence.node().op, std::move(inputs), recurrence.dtype(),
                                recurrence.shape());
}

// A norm does not care about the scale of its input. So the sum of a matmul and an earlier norm's
// result is stored in float16 too, shrunk to leave room for 64 times that type's range.
std::optional<Value> norm_of_shrunk_sum(Value node) {
  constexpr double kShrink = 1.0 / 64;
  const Value sum = without_reshape(node.input(0));
  const auto is_stored_narrow = [](Value term) {
    if (!is_widened(term) || !is_map(viewed(term).input(0), Function::copy)) return false;
    // Only what a norm gave is known to be too large to suffer from the shrinking.
    Value source = viewed(term).input(0);
    while (source.as<Map>() != nullptr || source.as<View>() != nullptr) {
      const Values& inputs = source.node().inputs;
      source = viewed(inputs.front()).node().constant ? inputs.back() : inputs.front();
    }
    return source.as<Norm>() != nullptr;
  };
  const Values& terms = sum.node().inputs;
  if (!is_map(sum, Function::add) || std::none_of(terms.begin(), terms.end(), is_stored_narrow)) {
    return std::nullopt;
  }
  Norm options = *node.as<Norm>();
  options.epsilon *= kShrink * kShrink;
  return norm(reshape(stored_narrow(sum * kShrink), node.shape()), -1, options);
}

struct Readers {
  /// Those that round it to float16.
  int matmuls = 0;
  int others = 0;
  /// Whether one of the others may need the range of float32.
  bool wide = false;
  /// Whether one of them reads only a part of it, and so cannot be in the kernel that makes it.
  bool sliced = false;
  /// Whether it reaches anything but matmuls, through maps and gathers. Its rounding may then add
  /// up.
  bool escapes = false;

  bool fit_float16() const { return matmuls > 0 || (others > 0 && !wide); }
};

// By the id of what is read, through any views.
std::unordered_map<int, Readers> readers_in(const Values& outputs) {
  std::unordered_map<int, Readers> readers;
  for (const Value output : outputs)
    readers[viewed(output).id()] = {.others = 1, .wide = true, .escapes = true};
  const Values nodes = reachable(outputs);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->as<View>() != nullptr) continue;
    const bool narrow = keeps_size(*node) && readers[node->id()].fit_float16();
    const bool rounds =
        (only_selects(*node) || (only_moves(*node) && readers[node->id()].others == 0)) &&
        readers[node->id()].matmuls > 0;
    const bool escapes = (node->as<Map>() == nullptr && node->as<Gather>() == nullptr) ||
                         readers[node->id()].escapes;
    for (int i = 0; i < std::ssize(node->node().inputs); ++i) {
      const Value source = viewed(node->input(i));
      Readers& of_input = readers[source.id()];
      of_input.sliced |=
          element_count(node->input(i).shape()).hint() < element_count(source.shape()).hint();
      if (rounds || (multiplies_matrices(*node) && masked_by(*node, i) == nullptr &&
                     !is_quantized_input(*node, i))) {
        ++of_input.matmuls;
      } else {
        ++of_input.others;
        of_input.wide = of_input.wide || !narrow;
        of_input.escapes |= escapes;
      }
    }
  }
  return readers;
}

}  // namespace

// What a matmul reads must fit in float16 anyway, so it is stored just once, in that type. Norms,
// softmax and a residual stream that no matmul reads stay in float32, where they cannot overflow.
Values narrow_to_float16(const Values& outputs) {
  std::unordered_map<int, Readers> readers = readers_in(outputs);
  Ranges ranges;
  // As the two halves of a gated layer are, or the heads before their rotation.
  const auto lies_between_matmuls = [&](Value old) {
    constexpr double kLargest = 60000;
    const Readers& of_node = readers[old.id()];
    return old.dtype() == DType::float32 && !old.node().constant && of_node.sliced &&
           of_node.matmuls == 0 && !of_node.escapes && ranges.bound(old) < kLargest;
  };
  return rebuild(outputs, [&](Value old, Value node) {
    if (multiplies_matrices(node)) {
      return lies_between_matmuls(old) ? stored_narrow(in_float16(node)) : in_float16(node);
    }
    if (node.as<Map>() != nullptr && lies_between_matmuls(old)) return stored_narrow(node);
    if (only_moves(old) && readers[old.id()].matmuls > 0 && readers[old.id()].others == 0) {
      return gathered_narrow(node);
    }
    if (node.as<Gather>() != nullptr && is_widened(node.input(0)) &&
        (readers[viewed(old.input(0)).id()].matmuls > 0 ||
         is_map(viewed(node.input(0)).input(0), Function::copy))) {
      return gathered_narrow(node);
    }
    if (node.as<Recurrence>() != nullptr) return with_narrow_weights(node);
    if (node.as<Norm>() != nullptr && node.dtype() == DType::float32) {
      const Readers& of_sum = readers[viewed(old.input(0)).id()];
      if (of_sum.matmuls + of_sum.others == 1) node = norm_of_shrunk_sum(node).value_or(node);
    }
    const Readers& of_node = readers[old.id()];
    const Values& inputs = node.node().inputs;
    if (node.dtype() != DType::float32 || node.node().constant || inputs.empty() ||
        node.as<View>() != nullptr || is_widened(node) || !of_node.fit_float16()) {
      return node;
    }
    if ((keeps_size(node) && has_narrow_inputs(node)) ||
        (only_selects(node) && of_node.matmuls > 0))
      return in_float16(node);
    if (of_node.matmuls == 0 || of_node.others == 0) return node;
    return stored_narrow(node);
  });
}

}  // namespace roost
