#include <algorithm>
#include <cmath>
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

// A scale is a power of two, and so changes no digit.
Value stored_narrow(Value value, double scale = 1) {
  if (scale != 1) return stored_narrow(value * scale) * (1 / scale);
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
  /// Whether one of them is a norm of its rows.
  bool normalized = false;

  bool are_one() const { return matmuls + others == 1; }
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
          !is_paired_column(node->input(i)) &&
          element_count(node->input(i).shape()).hint() < element_count(source.shape()).hint();
      of_input.normalized |=
          node->as<Norm>() != nullptr && without_reshape(node->input(i)) == source;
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

// Whether a GEMM's kernel will make it, and so it will be stored.
bool ends_epilogue(Value value, const std::unordered_map<int, Readers>& readers, int maps = 0) {
  constexpr int kMostMaps = 8;
  if (is_unblocked_gemm(value)) return multiplies_matrices(value);
  return value.as<Map>() != nullptr && maps < kMostMaps &&
         std::ranges::any_of(value.node().inputs, [&](Value input) {
           const Value source = without_reshape(input);
           return source.as<View>() == nullptr && readers.at(source.id()).are_one() &&
                  ends_epilogue(source, readers, maps + 1);
         });
}

// What one kernel stores for the next is narrow if its range is proven, and if its rounding goes no
// further than a matmul or a norm. A norm can also undo a scale, which makes room for a wider
// range.
std::optional<double> scale_to_store(Value value, const std::unordered_map<int, Readers>& readers,
                                     Ranges& ranges) {
  constexpr double kLargest = 60000;
  constexpr double kLeastScale = 1.0 / 64;
  if (value.dtype() != DType::float32 || value.node().constant ||
      (value.as<Map>() == nullptr && !multiplies_matrices(value))) {
    return std::nullopt;
  }
  const Readers& own = readers.at(value.id());
  const bool feeds_norm = own.normalized && own.are_one() && ends_epilogue(value, readers);
  if (!feeds_norm && (!own.sliced || own.matmuls > 0 || own.escapes)) return std::nullopt;
  const double scale =
      std::min(std::exp2(std::floor(std::log2(kLargest / ranges.bound(value)))), 1.0);
  return scale >= (feeds_norm ? kLeastScale : 1) ? std::optional(scale) : std::nullopt;
}

}  // namespace

// What a matmul reads must fit in float16 anyway, so it is stored just once, in that type. Norms,
// softmax and a residual stream that no matmul reads stay in float32, where they cannot overflow.
Values narrow_to_float16(const Values& outputs) {
  std::unordered_map<int, Readers> readers = readers_in(outputs);
  Ranges ranges;
  return rebuild(outputs, [&](Value old, Value node) {
    if (multiplies_matrices(node)) node = in_float16(node);
    if (const std::optional<double> scale = scale_to_store(old, readers, ranges)) {
      return stored_narrow(node, *scale);
    }
    if (multiplies_matrices(old)) return node;
    // The gate takes the sums from its GEMM, before they are rounded.
    if (is_paired_column(old) && is_widened(node)) {
      return cast(narrowed(node, nullptr), DType::float32);
    }
    if (only_moves(old) && readers[old.id()].matmuls > 0 && readers[old.id()].others == 0) {
      return gathered_narrow(node);
    }
    if (node.as<Gather>() != nullptr && is_widened(node.input(0)) &&
        (readers[viewed(old.input(0)).id()].matmuls > 0 ||
         is_map(viewed(node.input(0)).input(0), Function::copy))) {
      return gathered_narrow(node);
    }
    if (node.as<Recurrence>() != nullptr) return with_narrow_weights(node);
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
