// The core ops. Everything else lowers to these, so a back end implements nothing else.
// Every op has one result, which is row-major. Types narrower than float32 compute in float32.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "graph/layout.h"
#include "roost/tensor.h"

namespace roost {

/// Operands share a dtype, which is also the result's, except where noted. Integers wrap.
enum class Function : std::uint8_t {
  // One operand.
  copy,     // Never fused into its readers: it asks for a row-major tensor in memory.
  cast,     // Floats truncate to integers, saturating at 32 or 64 bits and then wrapping; NaN is 0.
            // Anything but zero is true. Narrow floats round to even, and overflow as IEEE does.
  bitcast,  // Between types of one size.
  neg,
  abs,
  bit_not,  // Logical on bool, as are bit_and, bit_or and bit_xor.
  is_nan,   // Gives bool.
  // One float operand.
  floor,
  ceil,
  round,  // Ties to even.
  sqrt,
  exp,
  expm1,
  log,
  log1p,
  sin,
  cos,
  tan,
  asin,
  acos,
  atan,
  sinh,
  cosh,
  tanh,
  asinh,
  acosh,
  atanh,
  erf,
  sigmoid,
  gelu,  // The exact form, with erf.
  // Two operands.
  add,
  sub,
  mul,
  div,  // Integers round toward zero, and x / 0 is 0.
  rem,  // Takes the sign of the dividend; the integer x % 0 is 0.
  pow,  // An integer to a negative power is 0, unless it is 1 or -1.
  min,  // NaN wins, as in max.
  max,
  bit_and,
  bit_or,
  bit_xor,
  shift_left,  // A count outside the type's width shifts every bit out.
  shift_right,
  equal,  // The three comparisons give bool.
  less,
  less_equal,
  // Three operands: bool, then the two choices.
  select,
};
std::string_view name_of(Function function);

struct Input {
  int index = 0;
  bool operator==(const Input&) const = default;
};

struct Constant {
  /// Larger constants are equal only if they are the same memory.
  static constexpr std::int64_t kComparedByContent = 64;

  Tensor tensor;  // On the host and row-major, but possibly unaligned.
  /// What is computed from it is not folded, because that would be many times larger.
  bool packed = false;
  bool operator==(const Constant& other) const;
};

/// A small integer or bool tensor that is known from shapes alone.
struct DimValues {
  Dims elements;
  bool operator==(const DimValues&) const = default;
};

/// 0, 1, 2, ... along its one axis, as int32 or int64.
struct Iota {
  bool operator==(const Iota&) const = default;
};

struct View {
  Layout layout;
  bool operator==(const View&) const = default;
};

/// Elementwise, over inputs that have the result's shape.
struct Map {
  Function function = Function::copy;
  bool operator==(const Map&) const = default;
};

/// (data [*S, E1..Ek], k int32 or int64 indices [*S]) -> [*S], where
/// result[s] = data[s, index1[s], ..., indexk[s]]. Broadcast views turn this into every gather.
struct Gather {
  /// Indices are clamped to [0, E). If it is checked, one that was out of range raises a Fault.
  bool checked = true;
  /// If it is checked: a negative index counts from the end.
  bool from_end = true;
  bool operator==(const Gather&) const = default;
};

/// NaN wins in max, min, argmax and argmin. The last two give the first such row-major position
/// as int64. On bool, max is "any" and min is "all".
enum class Reduction : std::uint8_t { sum, mean, product, max, min, argmax, argmin };
std::string_view name_of(Reduction reduction);

/// Removes the last `axis_count` axes.
struct Reduce {
  Reduction reduction = Reduction::sum;
  int axis_count = 1;
  bool operator==(const Reduce&) const = default;
};

struct Concat {
  int axis = 0;
  bool operator==(const Concat&) const = default;
};

/// (buffer, part) -> the buffer, with `part` written from `position` along the axis. The buffer is
/// an Input that is changed in place, where nothing else reads it.
struct Append {
  int axis = 0;
  Dim position;
  bool operator==(const Append&) const = default;
};

/// Running totals along the last axis, each including its own element. The reduction is sum,
/// product, max or min.
struct Scan {
  Reduction reduction = Reduction::sum;
  bool operator==(const Scan&) const = default;
};

/// The int64 positions that would sort the last axis. Equal elements keep their order, and NaN is
/// the largest.
struct Sort {
  bool descending = false;
  bool operator==(const Sort&) const = default;
};

/// (base, updates [*S], int64 positions [*S]) -> base, with each update put at its row-major
/// position, which is in range. Updates that share a position arrive in no fixed order.
struct Scatter {
  /// Sum, product, max or min; none replaces the element.
  std::optional<Reduction> reduction;
  /// The base is an Input, which the run changes where it lies. Its owner feeds it to one run at a
  /// time, and what reads the Input itself must come before the updates. As an output, it gives no
  /// tensor.
  bool in_place = false;
  /// In place: the updates are the new tokens [B, G, S, D] of a KV cache, and fill whole rows that
  /// only their own batch entry and head attend to in this run. In a cache [B, G, T, D] those rows
  /// are neighbours. In a pool they are the last keys of the page table.
  bool appends = false;
  bool operator==(const Scatter&) const = default;
};

/// How the codes of a quantized operand stand for numbers: (code - zero point) * scale.
struct CodeFormat {
  /// Codes of 2 or 4 bits are unsigned, and fill uint8 along the depth, from the low bits. Wider
  /// ones are elements of any dtype.
  int bits = 8;
  /// How many codes along the depth share a zero point and a scale. They fill whole bytes.
  std::int64_t block = 1;
  /// Of every code, if the operand has no zero points.
  int zero_point = 0;
  /// Blocks of 4-bit codes with scales may have a number for each code, and then no zero point.
  std::optional<std::array<float, 16>> codebook;

  int codes_per_element() const { return bits < 8 ? 8 / bits : 1; }
  bool operator==(const CodeFormat&) const = default;
};

/// What MatMul and Conv share: they sum a * b over a depth. An operand that is not quantized has
/// the result's dtype, or both are float8, or narrow integers of one size.
struct Contraction {
  enum class Operand : std::uint8_t {
    a,
    b,
    // These have their operand's shape, with one element for each block of the depth. Broadcast
    // views give one to a whole row, column or tensor. Scales are floats, and the operand is
    // dequantized in their dtype, or else in the accumulator's.
    a_zero_points,
    a_scales,
    b_zero_points,
    b_scales,
    padding,  // Of a Conv of narrow integers: the scalar that taps outside `a` read.
  };

  /// The dtype of the sums, which are then rounded or wrapped to the result's. For floats times
  /// blocks of codes, int32 allows a kernel to round each block of the floats to int8.
  DType accumulator = DType::float32;
  /// Of an operand that is quantized.
  std::optional<CodeFormat> a_format;
  std::optional<CodeFormat> b_format;
  /// What each input is. The first two are always there.
  std::vector<Operand> operands = {Operand::a, Operand::b};

  bool is_quantized() const { return a_format || b_format; }
  bool operator==(const Contraction&) const = default;
};

/// The dtype that is wide enough to sum this one in.
DType accumulator_for(DType dtype);

/// (a [*B, M, K], b [*B, K, N]) -> [*B, M, N].
struct MatMul : Contraction {
  bool operator==(const MatMul&) const = default;
};

/// One axis of a sliding window: tap `t` of output `o` reads input o*stride + t*dilation - pad.
/// Taps outside the input are skipped.
struct WindowAxis {
  std::int64_t size = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  Dim pad;
  Dim output;
  bool operator==(const WindowAxis&) const = default;
};
using Window = std::vector<WindowAxis>;

/// Channels last: (a [N, *spatial, C], b [M, *taps, C / groups]) -> [N, *output, M]. Blocks of
/// codes run along the channels.
struct Conv : Contraction {
  Window window;
  std::int64_t groups = 1;
  /// The zeros that a back end has put among the weights. They are no terms of the sums, and so
  /// spread no NaN.
  struct Filler {
    /// Of merged groups: the size of the blocks that they were. All outside those is filler.
    std::int64_t channels = 0;
    std::int64_t filters = 0;
    /// Of a last tap that overhangs the window: how many in each period of its channels are not.
    std::int64_t used = 0;
    std::int64_t period = 0;
    /// Of taps that each overhang it: how many of their first channels do not.
    std::int64_t line = 0;
    bool operator==(const Filler&) const = default;
  } filler;
  bool operator==(const Conv&) const = default;
};

/// Channels last: [N, *spatial, C] -> [N, *output, C]. The reduction is sum, max or argmax, whose
/// position counts the cells of the input's spatial axes.
struct Pool {
  Window window;
  Reduction reduction = Reduction::max;
  bool operator==(const Pool&) const = default;
};

// Loops. A body is not a graph of its own: it is whatever depends on a loop's Scanned or Carried
// nodes. So every pass works on bodies, and what is the same in all trips lies outside by itself.
// Loops do not nest.

/// In trip `t`, its input's row-major elements from offset + t * step on.
struct Scanned {
  int loop = 0;
  Dim offset;
  Dim step;
  bool operator==(const Scanned&) const = default;
};

/// Its input in the first trip. In the others, this input of the Loop in the trip before.
struct Carried {
  int loop = 0;
  int source = 0;
  bool operator==(const Carried&) const = default;
};

/// One result of a loop. All have the same inputs, which are all that the body gives.
struct Loop {
  int loop = 0;
  /// At least 1.
  Dim trips;
  int source = 0;
  /// If so, row `t` of the result starts with the source in trip `t`. If not, the result is the
  /// source in the last trip.
  bool stacks = false;
  bool operator==(const Loop&) const = default;
};

// Composite ops. Each has a decomposition, for back ends that have no kernel for it. So has a
// quantized MatMul or Conv.

/// Over the last axis.
struct Softmax {
  bool operator==(const Softmax&) const = default;
};

/// Over the last axis: (x - mean) / sqrt(variance + epsilon), or x / sqrt(mean(x * x) + epsilon).
/// Gain and bias are Maps that follow it.
struct Norm {
  double epsilon = 0;
  bool centered = true;
  bool operator==(const Norm&) const = default;
};

/// A centred Norm of [images, lines, cells, channels], over each group of neighbouring channels in
/// a whole image. Lines only share the work out.
struct GroupNorm {
  double epsilon = 0;
  /// The channels in a group.
  std::int64_t width = 1;
  bool operator==(const GroupNorm&) const = default;
};

/// An LSTM, or a GRU that resets after its recurrent weights, with sigmoid and tanh and with gates
/// in ONNX's order. It gives float32 [T + states, B, D, H]: the hidden state after each of T steps
/// in each of D directions, and then the last states. A second direction runs backward.
struct Recurrence {
  enum class Cell : std::uint8_t { gru, lstm };
  enum Operand : std::uint8_t {
    kInputs,   // [T, B, D, gates * H], projected, and with the biases that can be added to them
    kWeights,  // [D, H, gates * H], of any float but float64
    kBias,     // [D, H], which a GRU adds before it resets
    kStates,   // [states, B, D, H], the hidden one first
    kLive,     // bool [T, B]. Where it is false, a step keeps the states and gives zeros.
  };

  Cell cell = Cell::lstm;
  bool starts_backward = false;

  int gates() const { return cell == Cell::lstm ? 4 : 3; }
  int states() const { return cell == Cell::lstm ? 2 : 1; }
  bool operator==(const Recurrence&) const = default;
};

/// softmax(scale * query key' + bias) value -> [B, S, H, E], with the heads next to each other as
/// the next layer wants them.
struct Attention {
  enum class Operand : std::uint8_t {
    query,  // [B, H, S, D]
    key,    // [B, G, T, D]. Each of the G heads serves H / G neighbouring heads of the query.
    value,  // [B, G, T, E]
    bias,   // [B, H, S, T]
    // int32 [B, H, S, 3]. It sums up each row of the bias, and so may be ignored: the first key
    // that has any weight, the end of those keys, and whether their bias is all zeros.
    spans,
    // int32 [B, T]: a page table, with pages of one key. The key and the value are then pools
    // [1, G, rows, D] that the batch shares, and this names a row of both. It is clamped.
    pages,
    // [B, H, S, 1]: for each query, the score of one more key, whose value is zero.
    sinks,
  };

  double scale = 1;
  /// A query whose weights would be NaN, as when every key is masked with -inf, gives zeros.
  bool zero_masked_rows = false;
  /// With the above: only masking gives zeros, and a NaN among the scores still spreads.
  bool keeps_nan = false;
  /// A key whose bias is -inf takes no part, even if it or its value is NaN or infinite.
  bool skips_masked = false;
  /// If it is positive, the scaled scores pass through cap * tanh(x / cap) before the bias.
  double cap = 0;
  /// A bias of at most hiding_bias takes the place of its score, as a select would make it.
  bool masks_replace = false;
  /// What each input is. The first three are always there.
  std::vector<Operand> operands = {Operand::query, Operand::key, Operand::value};

  /// Among the inputs; nothing if it is not one.
  std::optional<int> position_of(Operand operand) const;
  bool operator==(const Attention&) const = default;
};

/// Beside a key whose bias is zero, one with this bias has no weight whatever their scores are.
inline double hiding_bias(DType dtype) { return dtype == DType::float16 ? -65000 : -1e30; }

/// The inputs of an Attention node or step, by name. The optional ones may be null.
template <class Input>
struct AttentionOperands {
  template <class NodeOrStep>
  explicit AttentionOperands(const NodeOrStep& whole)
      : op(std::get<Attention>(whole.op)),
        query(*find(whole.inputs, Attention::Operand::query)),
        key(*find(whole.inputs, Attention::Operand::key)),
        value(*find(whole.inputs, Attention::Operand::value)),
        bias(find(whole.inputs, Attention::Operand::bias)),
        spans(find(whole.inputs, Attention::Operand::spans)),
        pages(find(whole.inputs, Attention::Operand::pages)),
        sinks(find(whole.inputs, Attention::Operand::sinks)) {}

  const Attention& op;
  const Input& query;
  const Input& key;
  const Input& value;
  const Input* bias;
  const Input* spans;
  const Input* pages;
  const Input* sinks;

 private:
  const Input* find(const std::vector<Input>& inputs, Attention::Operand operand) const {
    const std::optional<int> position = op.position_of(operand);
    return position ? &inputs.at(*position) : nullptr;
  }
};
template <class NodeOrStep>
AttentionOperands(const NodeOrStep&)
    -> AttentionOperands<typename decltype(NodeOrStep::inputs)::value_type>;

using Op = std::variant<Input, Constant, DimValues, Iota, View, Map, Gather, Reduce, Concat, Append,
                        Scan, Sort, Scatter, MatMul, Conv, Pool, Scanned, Carried, Loop, Softmax,
                        Norm, GroupNorm, Recurrence, Attention>;
std::string_view name_of(const Op& op);
/// Whether it is Scanned, Carried or Loop, which need no kernel.
bool is_loop_op(const Op& op);
/// Whether it is a Scatter in place.
bool updates_input(const Op& op);
/// Whether it is an Append, or a Scatter that appends.
bool appends_to_input(const Op& op);
/// Of a Conv or a Pool, else null.
const Window* window_of(const Op& op);
/// Of a MatMul or a Conv, else null.
const Contraction* contraction_of(const Op& op);

/// An operand of a MatMul or a Conv: numbers, or codes with what gives them their meaning.
template <class Input>
struct BasicFactor {
  BasicFactor(Input numbers) : values(std::move(numbers)) {}  // NOLINT(google-explicit-constructor)

  Input values;
  std::optional<CodeFormat> format;
  std::optional<Input> zero_points;
  std::optional<Input> scales;

  bool is_blocked() const { return format && format->block > 1; }
};

/// The inputs of a MatMul or Conv node or step, by name.
template <class Input>
struct ContractionOperands {
  template <class NodeOrStep>
  explicit ContractionOperands(const NodeOrStep& whole)
      : op(*contraction_of(whole.op)), a(whole.inputs.at(0)), b(whole.inputs.at(1)) {
    using Operand = Contraction::Operand;
    a.format = op.a_format;
    b.format = op.b_format;
    for (std::size_t i = 0; i < op.operands.size(); ++i) {
      if (op.operands[i] == Operand::a_zero_points) a.zero_points = whole.inputs.at(i);
      if (op.operands[i] == Operand::a_scales) a.scales = whole.inputs.at(i);
      if (op.operands[i] == Operand::b_zero_points) b.zero_points = whole.inputs.at(i);
      if (op.operands[i] == Operand::b_scales) b.scales = whole.inputs.at(i);
      if (op.operands[i] == Operand::padding) padding = whole.inputs.at(i);
    }
  }

  const Contraction& op;
  BasicFactor<Input> a;
  BasicFactor<Input> b;
  std::optional<Input> padding;
};
template <class NodeOrStep>
ContractionOperands(const NodeOrStep&)
    -> ContractionOperands<typename decltype(NodeOrStep::inputs)::value_type>;

}  // namespace roost
