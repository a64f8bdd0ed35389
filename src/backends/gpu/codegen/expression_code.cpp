#include "backends/gpu/codegen/expression_code.h"

#include <algorithm>

namespace roost::gpu {
namespace {

// How the lanes of one vector lie in memory.
enum class Spread : std::uint8_t { same, aligned, unaligned, strided, scattered };

class Emitter {
 public:
  Emitter(KernelWriter& writer, Dialect& dialect, const Expression& expression,
          const ExpressionForm& form)
      : writer_(writer),
        dialect_(dialect),
        code_(expression.code),
        form_(form),
        groups_(form.groups) {}

  ExpressionCode emit() && {
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      out_.parameters += fmt::format(", Index i{}", group);
    }
    for (int i = 0; i < std::ssize(code_); ++i) write_instruction(i);
    if (form_.destination) write_store(*form_.destination, code_.back().dtype);
    return std::move(out_);
  }

 private:
  Layout lane_axes(const Layout& layout) const {
    return layout.axes(groups_.back().begin, groups_.back().end).coalesced();
  }

  Spread spread_of(const Layout& layout, DType dtype) const {
    const Layout along = lane_axes(layout);
    if (form_.lanes == 1 || along.rank() == 0) return Spread::same;
    if (along.rank() > 1 && !along.shape.back().always_multiple_of(form_.lanes)) {
      return Spread::scattered;
    }
    if (along.strides.back() != 1)
      return along.strides.back() == 0 ? Spread::same : Spread::strided;
    Dims jumps(along.strides.begin(), along.strides.end() - 1);
    jumps.push_back(layout.offset);
    for (int axis = 0; axis < layout.rank(); ++axis) {
      if (axis < groups_.back().begin || axis >= groups_.back().end) {
        jumps.push_back(layout.strides[axis]);
      }
    }
    const int unit = std::min(form_.lanes, full_lanes(dtype));
    if (std::all_of(jumps.begin(), jumps.end(),
                    [&](const Dim& jump) { return jump.always_multiple_of(unit); })) {
      return Spread::aligned;
    }
    const bool fills_words = size_of(dtype) < 4 && size_of(dtype) * form_.lanes >= 8;
    return fills_words && dialect_.reads_unaligned_packs() ? Spread::unaligned : Spread::strided;
  }

  // Of the vector's first element, or with `of_lane` of the one that `lane` names.
  std::string offset(const Layout& layout, Spread spread, bool of_lane) {
    // Each layer of a model may read its own cell of a table, and all can share a binary.
    const bool is_cell =
        layout.offset != 0 && layout.strides == Dims(layout.rank()) && writer_.has_few_arguments();
    std::string sum = is_cell ? writer_.argument(layout.offset) : writer_.text(layout.offset);
    for (std::size_t i = 0; i < groups_.size(); ++i) {
      const bool is_last = i + 1 == groups_.size();
      const bool moves = of_lane && spread == Spread::scattered && is_last;
      const std::string index = is_last && form_.anchors_each > 1
                                    ? fmt::format("Index(UIndex(i{}) / 2u)", i)
                                    : fmt::format("i{}", i);
      sum += " + " + writer_.walk(layout.axes(groups_[i].begin, groups_[i].end),
                                  moves ? index + " + lane" : index);
    }
    if (of_lane && spread != Spread::scattered && spread != Spread::same) {
      sum += " + lane * " + writer_.text(lane_axes(layout).strides.back());
    }
    return sum;
  }

  void define(int index, bool varies, std::string_view value) {
    varies_.push_back(varies);
    const std::string_view type = dialect_.register_type(code_[index].dtype);
    (varies ? out_.per_lane : out_.once) +=
        fmt::format("{}    const {} v{} = {}({});\n", varies ? "  " : "", type, index, type, value);
  }

  bool any_varies(const Instruction& instruction) const {
    return std::any_of(instruction.operands.begin(), instruction.operands.end(),
                       [&](int operand) { return varies_[operand]; });
  }

  bool is_rounded_by_store(int index) const {
    const Instruction& last = code_[index];
    return form_.destination && index + 1 == std::ssize(code_) && last.function == Function::cast &&
           is_narrow_float(last.dtype) && code_[last.operands[0]].dtype == DType::float32;
  }

  void write_instruction(int index) {
    const Instruction& instruction = code_[index];
    switch (instruction.opcode) {
      case Opcode::load: return write_load(index);
      case Opcode::gather: return write_gather(index);
      case Opcode::anchor:
        return define(
            index, true,
            fmt::format("anchor[{} * lane + {}]", form_.anchors_each, instruction.in_pair));
      case Opcode::apply:
        return define(index, any_varies(instruction),
                      is_rounded_by_store(index) ? fmt::format("v{}", instruction.operands[0])
                                                 : dialect_.call(instruction));
      case Opcode::literal: {
        const std::string passed = dialect_.passed_literal(instruction);
        return define(
            index, false,
            passed.empty() ? writer_.literal(instruction.dtype, instruction.literal) : passed);
      }
      case Opcode::dim:
        return define(
            index, false,
            instruction.dim.is_constant()
                ? writer_.literal(instruction.dtype, Scalar::of_integer(instruction.dim.hint()))
                : writer_.wide_text(instruction.dim));
      case Opcode::index: {
        const Spread spread = spread_of(instruction.access.layout, instruction.dtype);
        return define(
            index, spread != Spread::same,
            dialect_.as_number(instruction.dtype, offset(instruction.access.layout, spread, true)));
      }
    }
  }

  // Sums of codes have several numbers for each column. Those are in the cache, and reading them
  // ahead would push the sums out of their registers.
  bool is_read_late(const Layout& layout) const {
    const int rows = groups_.back().begin;
    return layout.axes(0, rows).strides == Dims(rows) &&
           std::ranges::any_of(code_, [](const Instruction& x) {
             return x.opcode == Opcode::anchor && x.dtype == DType::int32;
           });
  }

  // Reads it as the values are computed.
  void define_pack(int index, const Place& place) {
    const std::string name = fmt::format("pack{}", index);
    out_.once += fmt::format("    const {} {} = {};\n", dialect_.variable_type(place.dtype), name,
                             dialect_.pack(place, true));
    define(index, true, dialect_.widened(place.dtype, dialect_.lane_of(place.dtype, name)));
  }

  void write_load(int index) {
    const Access& access = code_[index].access;
    const DType dtype = code_[index].dtype;
    const std::string base = dialect_.address(access.slot, dtype);
    const std::string name = fmt::format("{}.v{}", dialect_.loaded(), index);
    const Spread spread = spread_of(access.layout, dtype);
    const bool packs = spread == Spread::aligned || spread == Spread::unaligned;
    const Place place{dtype, base, offset(access.layout, spread, !packs)};
    if (spread == Spread::same) {
      out_.members += fmt::format("    {} v{};\n", dialect_.raw_type(dtype), index);
      out_.loads += fmt::format("    {} = {};\n", name, dialect_.element(place));
      return define(index, false, dialect_.widened(dtype, name));
    }
    if (spread == Spread::aligned && is_read_late(access.layout)) return define_pack(index, place);
    if (packs) {
      out_.members += fmt::format("    {} v{};\n", dialect_.pack_type(dtype), index);
      out_.loads +=
          fmt::format("    {} = {};\n", name, dialect_.pack(place, spread == Spread::aligned));
      return define(index, true, dialect_.widened(dtype, dialect_.lane_of(dtype, name)));
    }
    out_.members += fmt::format("    {} v{}[lanes];\n", dialect_.raw_type(dtype), index);
    out_.loads +=
        fmt::format("{}{}[lane] = {};\n", dialect_.each_lane(), name, dialect_.element(place));
    define(index, true, dialect_.widened(dtype, name + "[lane]"));
  }

  void write_gather(int index) {
    const Instruction& gather = code_[index];
    const Layout& layout = gather.access.layout;
    const DType dtype = gather.dtype;
    const Spread spread = spread_of(layout, dtype);
    std::string jump;
    int axis = layout.rank() - static_cast<int>(gather.operands.size());
    for (const int operand : gather.operands) {
      const std::string cell =
          dialect_.cell(operand, writer_.text(layout.shape[axis]), gather.check);
      jump += fmt::format(" + {} * {}", cell, writer_.text(layout.strides[axis++]));
    }
    const std::string base = dialect_.address(gather.access.slot, dtype);
    const bool packs = !any_varies(gather) && spread == Spread::aligned;
    const Place place{dtype, base, offset(layout, spread, !packs) + jump};
    if (packs) return define_pack(index, place);
    define(index, any_varies(gather) || spread != Spread::same,
           dialect_.widened(dtype, dialect_.element(place)));
  }

  void write_store(const Access& to, DType dtype) {
    if (!form_.destination_groups.empty()) groups_ = form_.destination_groups;
    const Spread spread = spread_of(to.layout, dtype);
    const std::string base = dialect_.address(to.slot, dtype);
    out_.stores_pack = spread == Spread::aligned;
    out_.store = {dtype, base, offset(to.layout, spread, !out_.stores_pack)};
  }

  KernelWriter& writer_;
  Dialect& dialect_;
  const std::vector<Instruction>& code_;
  const ExpressionForm& form_;
  /// Those of the layouts that are being written out.
  AxisGroups groups_;
  ExpressionCode out_;
  /// Whether each instruction's value differs between lanes.
  std::vector<bool> varies_;
};

}  // namespace

ExpressionCode emit(KernelWriter& writer, Dialect& dialect, const Expression& expression,
                    const ExpressionForm& form) {
  return Emitter(writer, dialect, expression, form).emit();
}

Expression zeros_like(const Expression& expression) {
  return {expression.shape, {{.opcode = Opcode::literal, .dtype = expression.dtype()}}};
}

Expression as_bits(Expression expression) {
  Instruction& load = expression.code.front();
  if (expression.as_load() != nullptr && is_narrow_float(load.dtype)) {
    load.dtype = size_of(load.dtype) == 2 ? DType::uint16 : DType::uint8;
  }
  return expression;
}

}  // namespace roost::gpu
