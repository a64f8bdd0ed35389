// Turns an Expression into statements. Where each lane lies, and what can be read at once or
// computed once, is worked out here; a Dialect spells it.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "backends/gpu/codegen/kernel_writer.h"
#include "backends/gpu/codegen/lanes.h"

namespace roost::gpu {

/// An element in memory, as source: its slot's address, and its position there.
struct Place {
  DType dtype = DType::float32;
  std::string base;
  std::string offset;
};

/// The words of one language, for one expression. Instruction 3's value is called v3, and `lanes`
/// and `lane` are in scope. A raw element is as it was read, and a pack is `lanes` of them.
class Dialect {
 public:
  virtual ~Dialect() = default;

  /// The variable that holds all that was read.
  virtual std::string_view loaded() const = 0;
  /// The head of a loop over `lane`.
  virtual std::string_view each_lane() const = 0;
  virtual bool reads_unaligned_packs() const = 0;

  virtual std::string_view register_type(DType dtype) const = 0;
  virtual std::string_view raw_type(DType dtype) const = 0;
  virtual std::string pack_type(DType dtype) const = 0;
  /// How a variable that is initialised with a pack is declared.
  virtual std::string variable_type(DType dtype) const { return pack_type(dtype); }

  virtual std::string address(int slot, DType dtype) = 0;
  virtual std::string element(const Place& place) const = 0;
  virtual std::string pack(const Place& place, bool aligned) const = 0;
  virtual std::string lane_of(DType dtype, std::string_view pack) const = 0;
  virtual std::string widened(DType dtype, std::string_view raw) const = 0;

  /// An Index, ready to be converted to an integer dtype.
  virtual std::string as_number(DType /*dtype*/, const std::string& position) const {
    return position;
  }
  /// Empty unless it is to be passed at launch.
  virtual std::string passed_literal(const Instruction& /*literal*/) const { return ""; }
  /// Of an Opcode::apply.
  virtual std::string call(const Instruction& instruction) const = 0;
  /// The position that an instruction's value picks on an axis, as Gather defines it.
  virtual std::string cell(int index, std::string_view extent,
                           const std::optional<IndexCheck>& check) = 0;
};

/// The pieces of an expression's functions. Reading stands apart from computing, so that a kernel
/// can put many reads in flight before it needs the first.
struct ExpressionCode {
  /// ", Index i0, Index i1": one for each group of axes.
  std::string parameters;
  /// The fields of Dialect::loaded, and the statements that fill them.
  std::string members;
  std::string loads;
  /// What all lanes share, and what each computes. The array `anchor` is in scope.
  std::string once;
  std::string per_lane;
  /// Where the whole vector goes if `stores_pack`, and else where `lane` goes.
  std::optional<Place> store;
  bool stores_pack = false;
};

ExpressionCode emit(KernelWriter& writer, Dialect& dialect, const Expression& expression,
                    const ExpressionForm& form);

/// What stands in for an optional expression that a template names.
Expression zeros_like(const Expression& expression);

/// A plain copy moves bits, and has no need to widen narrow floats and round them again.
Expression as_bits(Expression expression);

}  // namespace roost::gpu
