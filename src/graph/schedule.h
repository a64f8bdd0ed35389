// What the passes hand to a back end: fused steps over numbered tensors in memory.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "graph/ops.h"
#include "tensor/scalar.h"
#include "tensor/status.h"

namespace roost {

/// A row-major tensor in memory, aligned to 16 bytes.
struct Slot {
  /// One that is moving has no memory of its own; see StepLoop.
  enum class Kind : std::uint8_t { input, constant, temporary, output, moving };

  Kind kind = Kind::temporary;
  DType dtype = DType::float32;
  Dims shape;
  /// Of an input: its position in the feed.
  int input = -1;
  /// Of an input: whether a Scatter changes it in place.
  bool is_updated = false;
  /// Of a constant: its elements, on the host and possibly unaligned. The back end makes it
  /// resident, in whatever packing it likes; the run supplies every other slot's address.
  std::optional<Tensor> constant;

  Dim bytes() const { return element_count(shape) * static_cast<std::int64_t>(size_of(dtype)); }
};

/// Where an instruction reads.
struct Access {
  /// For Opcode::index, -1.
  int slot = -1;
  /// In the expression's shape. For Opcode::gather, one more axis follows for each index.
  Layout layout;

  bool operator==(const Access&) const = default;
};

enum class Opcode : std::uint8_t {
  load,     // The element at `access`.
  index,    // The position that `access` names, with no read.
  gather,   // The element at `access` and the indices in `operands`, as the op Gather.
  literal,  // `literal`.
  dim,      // `dim`.
  anchor,   // The result of the step's op, not yet rounded if its dtype is a narrow float.
  apply,    // `function` of `operands`.
};

/// Of a gather whose indices are checked.
struct IndexCheck {
  /// Its number among the schedule's fault sites, from 1.
  std::uint32_t site = 0;
  bool from_end = true;
};

/// Narrow floats (float16, bfloat16, float8) are carried as float32. Only a cast to one, and the
/// final store, round.
struct Instruction {
  Opcode opcode = Opcode::apply;
  DType dtype = DType::float32;
  Function function = Function::copy;
  /// Positions of earlier instructions.
  std::vector<int> operands;
  Access access;
  Scalar literal;
  Dim dim;
  std::optional<IndexCheck> check;
  /// Of an anchor in a step that takes pairs: 0 for the even column, and 1 for the odd one.
  int in_pair = 0;
};

/// A tensor that is computed element by element; the last instruction gives the element.
struct Expression {
  Dims shape;
  std::vector<Instruction> code;

  DType dtype() const { return code.back().dtype; }
  /// The access, if the expression is one load and nothing else.
  const Access* as_load() const;
};

/// A Norm that a kernel takes of its first input's rows as it reads them. Opcode::anchor in that
/// input stands for its result.
struct InputNorm {
  Norm norm;
  Expression source;
};

/// Two neighbouring float32 cells, which a kernel lowers and raises to the least and the greatest
/// element of its result. NaN wins.
struct Extremes {
  int slot = -1;
  std::int64_t offset = 0;
  /// If not, the step is a Map whose output is that slot.
  bool stores_result = true;
};

/// One kernel.
struct Step {
  /// Map for a step that is `result` alone, else an op that has inputs, but not View or Gather.
  /// Append and Scatter find their first input in the output slot already, and do not list it.
  Op op;
  /// See Match::family. It is 0 for a Map.
  int family = 0;
  /// The op's inputs. Each is a plain load, unless the kernel absorbs more.
  std::vector<Expression> inputs;
  /// The op's own result.
  DType dtype = DType::float32;
  Dims shape;
  /// What is stored, in row-major order. It is the anchor alone unless the kernel absorbs
  /// more. Its shape has the same size and the same last axis as `shape`, but the other
  /// axes may be grouped differently.
  Expression result;
  /// If so, each element of `result` comes from two neighbouring columns of a MatMul, and so its
  /// last axis is half as long.
  bool takes_pairs = false;
  int output = -1;
  /// Where `result` lies in the output slot, unless it fills that in row-major order.
  std::optional<Layout> placement;
  /// How many of the placement's last axes make up that of `result`. A Map's and a Concat's
  /// placement has the shape of their result.
  int placed_columns = 1;
  /// The source nodes that it computes.
  std::vector<std::string> origins;

  std::optional<InputNorm> input_norm;
  /// Of an Attention: steps to run first, in the same kernel. Each is an Append, or a Scatter that
  /// appends, of a key or a value for each query. Nothing else in the step reads what it writes.
  std::vector<Step> appends;
  std::optional<Extremes> extremes;

  Access destination() const { return {output, placement.value_or(Layout::dense(result.shape))}; }
  /// Those of all its expressions.
  std::vector<Access*> accesses();
  /// Each slot that it reads, once.
  std::vector<int> slots_read() const;
  /// The one of `appends` that fills this input; null if there is none.
  const Step* append_to(const Expression& input) const;
  Step substitute(std::span<const Dim> symbols) const;
};

/// Steps that run several times. Their kernels know nothing of it: what they scan, carry and stack
/// are slots whose addresses move from trip to trip, so nothing is copied.
struct StepLoop {
  /// In trip `t` it lies offset + t * step bytes into `base`, which is not a constant.
  struct Moving {
    int slot = -1;
    int base = -1;
    Dim offset;
    Dim step;
    /// If there is one, it takes turns with `base`, which has the last trip.
    int spare = -1;
    /// If there is one, the first trip finds the slot there, and the others lag by a trip.
    int initial = -1;
  };

  int first_step = 0;
  int end_step = 0;
  Dim trips;
  std::vector<Moving> moving;
};

struct Schedule {
  struct Output {
    int slot = -1;
    Dims shape;
  };

  /// An input that grows in place. Its slot is longer along the axis than the tensor that is fed,
  /// and an output in that slot is its first `new_length` cells.
  struct Growing {
    int slot = -1;
    int axis = 0;
    Dim new_length;
  };

  std::vector<Slot> slots;
  /// In running order. No step has an empty result, though its inputs may be empty.
  std::vector<Step> steps;
  /// In running order. Each has at least one step.
  std::vector<StepLoop> loops;
  std::vector<Output> outputs;
  std::vector<Growing> growing;
  /// The sizes that are expected to change at each step of decoding, as a context length does.
  std::vector<int> decode_symbols;
  /// Null if no step can fault.
  FaultSites fault_sites;

  /// Of all its constants.
  std::int64_t weight_bytes() const;
  /// How often a step runs.
  Dim trips_of(int step) const;
  /// Null if it is in none.
  const StepLoop* loop_of(int step) const;
  /// Those that are marked, by position.
  void remove_steps(const std::vector<bool>& idle);
};

/// Where each input of a Concat or an Append goes.
std::vector<Access> places_of_parts(const Step& step);

/// "Conv + add + max -> float16 [s0, 56, 56, 64]"
std::string to_string(const Step& step);

}  // namespace roost
