#include "backends/cuda/codegen/expression_writer.h"

#include <algorithm>

#include "tensor/status.h"

namespace roost::cuda {
namespace {

// How the lanes of one vector lie in memory.
enum class Spread : std::uint8_t { same, aligned, unaligned, strided, scattered };

std::string_view infix_of(Function function) {
  switch (function) {
    case Function::bit_and: return "&";
    case Function::bit_or: return "|";
    case Function::bit_xor: return "^";
    case Function::equal: return "==";
    case Function::less: return "<";
    case Function::less_equal: return "<=";
    default: return {};
  }
}

std::string callee_of(Function function, DType dtype) {
  const bool has_fast_form = function == Function::exp || function == Function::mul ||
                             function == Function::div || function == Function::sigmoid ||
                             function == Function::gelu;
  // The fast sigmoid flushes results that bfloat16 can still hold.
  const bool keeps_tiny = function == Function::sigmoid && dtype == DType::bfloat16;
  if (has_fast_form && is_narrow_float(dtype) && !keeps_tiny)
    return fmt::format("fast::{}", name_of(function));
  if (function == Function::round) return "rint";
  const bool in_cuda = function >= Function::floor && function <= Function::erf;
  return fmt::format("{}{}", in_cuda ? "" : "fn::", name_of(function));
}

class ExpressionWriter {
 public:
  ExpressionWriter(KernelWriter& writer, const Expression& expression, const ExpressionForm& form)
      : writer_(writer), code_(expression.code), form_(form) {
    for (std::size_t group = 0; group < form.groups.size(); ++group) {
      parameters_ += fmt::format(", Index i{}", group);
    }
  }

  void write() {
    for (int i = 0; i < std::ssize(code_); ++i) write_instruction(i);
    const DType dtype = code_.back().dtype;
    writer_.line("struct {} {{\n  static constexpr int lanes = {};\n  using Type = {};", form_.name,
                 form_.lanes, register_type(dtype));
    writer_.line("  struct Loaded {{\n{}  }};", members_);
    writer_.line(
        "  INLINE static Loaded load(const Args& a{}) {{\n    Loaded in;\n{}    return in;\n  }}",
        parameters_, loads_);
    writer_.line(
        "  template <class Anchor>\n"
        "  INLINE static void compute(const Args& a, const Loaded& in, const Anchor* anchor, "
        "Type* out{}) {{\n{}{}{{\n{}      out[lane] = v{};\n    }}\n  }}",
        parameters_, once_, kEachLane, per_lane_, code_.size() - 1);
    if (form_.destination) write_store(*form_.destination, dtype);
    writer_.line("}};");
  }

 private:
  static constexpr std::string_view kEachLane =
      "#pragma unroll\n    for (int lane = 0; lane < lanes; ++lane) ";

  Layout lane_axes(const Layout& layout) const {
    return layout.axes(form_.groups.back().begin, form_.groups.back().end).coalesced();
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
      if (axis < form_.groups.back().begin || axis >= form_.groups.back().end) {
        jumps.push_back(layout.strides[axis]);
      }
    }
    const int unit = std::min(form_.lanes, full_lanes(dtype));
    if (std::all_of(jumps.begin(), jumps.end(),
                    [&](const Dim& jump) { return jump.always_multiple_of(unit); })) {
      return Spread::aligned;
    }
    const bool fills_words = size_of(dtype) < 4 && size_of(dtype) * form_.lanes >= 8;
    return fills_words ? Spread::unaligned : Spread::strided;
  }

  // Of the vector's first element, or with `of_lane` of the one that `lane` names.
  std::string offset(const Layout& layout, Spread spread, bool of_lane) {
    std::string sum = writer_.text(layout.offset);
    for (std::size_t i = 0; i < form_.groups.size(); ++i) {
      const bool moves = of_lane && spread == Spread::scattered && i + 1 == form_.groups.size();
      sum += " + " + writer_.walk(layout.axes(form_.groups[i].begin, form_.groups[i].end),
                                  fmt::format("i{}{}", i, moves ? " + lane" : ""));
    }
    if (of_lane && spread != Spread::scattered && spread != Spread::same) {
      sum += " + lane * " + writer_.text(lane_axes(layout).strides.back());
    }
    return sum;
  }

  void define(int index, bool varies, std::string_view value) {
    varies_.push_back(varies);
    const std::string_view type = register_type(code_[index].dtype);
    (varies ? per_lane_ : once_) +=
        fmt::format("{}    const {} v{} = {}({});\n", varies ? "  " : "", type, index, type, value);
  }

  bool any_varies(const Instruction& instruction) const {
    return std::any_of(instruction.operands.begin(), instruction.operands.end(),
                       [&](int operand) { return varies_[operand]; });
  }

  void write_instruction(int index) {
    const Instruction& instruction = code_[index];
    switch (instruction.opcode) {
      case Opcode::load: return write_load(index);
      case Opcode::gather: return write_gather(index);
      case Opcode::anchor: return define(index, true, "anchor[lane]");
      case Opcode::apply: return define(index, any_varies(instruction), call(instruction));
      case Opcode::literal:
        return define(index, false, literal_text(instruction.dtype, instruction.literal));
      case Opcode::dim:
        return define(
            index, false,
            instruction.dim.is_constant()
                ? literal_text(instruction.dtype, Scalar::of_integer(instruction.dim.hint()))
                : writer_.wide_text(instruction.dim));
      case Opcode::index: {
        const Spread spread = spread_of(instruction.access.layout, instruction.dtype);
        return define(index, spread != Spread::same,
                      offset(instruction.access.layout, spread, true));
      }
    }
  }

  void write_load(int index) {
    const Access& access = code_[index].access;
    const std::string_view type = stored_type(code_[index].dtype);
    const std::string base = writer_.address({access.slot}, code_[index].dtype);
    const Spread spread = spread_of(access.layout, code_[index].dtype);
    if (spread == Spread::same) {
      members_ += fmt::format("    {} v{};\n", type, index);
      loads_ +=
          fmt::format("    in.v{} = {}[{}];\n", index, base, offset(access.layout, spread, false));
      return define(index, false, fmt::format("widen(in.v{})", index));
    }
    if (spread == Spread::aligned || spread == Spread::unaligned) {
      members_ += fmt::format("    Pack<{}, lanes> v{};\n", type, index);
      loads_ += fmt::format("    in.v{} = load_{}pack<lanes>({} + ({}));\n", index,
                            spread == Spread::aligned ? "" : "unaligned_", base,
                            offset(access.layout, spread, false));
    } else {
      members_ += fmt::format("    {} v{}[lanes];\n", type, index);
      loads_ += fmt::format("{}in.v{}[lane] = {}[{}];\n", kEachLane, index, base,
                            offset(access.layout, spread, true));
    }
    define(index, true, fmt::format("widen(in.v{}[lane])", index));
  }

  void write_gather(int index) {
    const Instruction& gather = code_[index];
    const Layout& layout = gather.access.layout;
    const Spread spread = spread_of(layout, gather.dtype);
    std::string jump;
    int axis = layout.rank() - static_cast<int>(gather.operands.size());
    for (const int operand : gather.operands) {
      const std::string extent = writer_.text(layout.shape[axis]);
      const std::string cell =
          gather.checked
              ? fmt::format("fn::check_index(v{}, {}, {}, {})", operand, extent,
                            writer_.status_word(), static_cast<int>(Fault::index_out_of_range))
              : fmt::format("fn::clamp_index(v{}, {})", operand, extent);
      jump += fmt::format(" + {} * {}", cell, writer_.text(layout.strides[axis++]));
    }
    const std::string base = writer_.address({gather.access.slot}, gather.dtype);
    if (!any_varies(gather) && spread == Spread::aligned) {
      once_ += fmt::format("    const auto pack{} = load_pack<lanes>({} + ({}{}));\n", index, base,
                           offset(layout, spread, false), jump);
      return define(index, true, fmt::format("widen(pack{}[lane])", index));
    }
    define(index, any_varies(gather) || spread != Spread::same,
           fmt::format("widen({}[{}{}])", base, offset(layout, spread, true), jump));
  }

  std::string call(const Instruction& instruction) const {
    const std::vector<int>& x = instruction.operands;
    const std::string_view type = stored_type(instruction.dtype);
    switch (instruction.function) {
      case Function::copy: return fmt::format("v{}", x[0]);
      case Function::cast: return fmt::format("fn::cast<{}>(v{})", type, x[0]);
      case Function::bitcast: return bitcast(type, x[0]);
      case Function::select: return fmt::format("v{} ? v{} : v{}", x[0], x[1], x[2]);
      default: break;
    }
    if (const std::string_view infix = infix_of(instruction.function); !infix.empty()) {
      return fmt::format("v{} {} v{}", x[0], infix, x[1]);
    }
    return fmt::format("{}(v{}{})", callee_of(instruction.function, instruction.dtype), x[0],
                       x.size() > 1 ? fmt::format(", v{}", x[1]) : "");
  }

  std::string bitcast(std::string_view type, int operand) const {
    return fmt::format("widen(bit_cast<{}>(narrow<{}>(v{})))", type,
                       stored_type(code_[operand].dtype), operand);
  }

  void write_store(const Access& to, DType dtype) {
    const Spread spread = spread_of(to.layout, dtype);
    const std::string base = writer_.address({to.slot}, dtype);
    writer_.line("  INLINE static void store(const Args& a, const Type* values{}) {{", parameters_);
    if (spread == Spread::aligned) {
      writer_.line("    store_pack<lanes>({} + ({}), values);", base,
                   offset(to.layout, spread, false));
    } else {
      writer_.line("{}store_pack<1>({} + ({}), values + lane);", kEachLane, base,
                   offset(to.layout, spread, true));
    }
    writer_.line("  }}");
  }

  KernelWriter& writer_;
  const std::vector<Instruction>& code_;
  const ExpressionForm& form_;
  std::string parameters_;
  std::string members_;
  std::string loads_;
  std::string once_;
  std::string per_lane_;
  /// Whether each instruction's value differs between lanes.
  std::vector<bool> varies_;
};

// The elements that an access really reads, which a broadcast makes few.
std::int64_t distinct_elements(const Layout& layout) {
  std::int64_t count = 1;
  for (int axis = 0; axis < layout.rank(); ++axis) {
    if (layout.strides[axis] != 0) count *= layout.shape[axis].hint();
  }
  return count;
}

}  // namespace

void write_expression(KernelWriter& writer, const Expression& expression,
                      const ExpressionForm& form) {
  ExpressionWriter(writer, expression, form).write();
}

void write_result(KernelWriter& writer, const Step& step, int lanes) {
  const Dims& shape = step.result.shape;
  write_expression(
      writer, step.result,
      {"Result", rows_and_columns(shape), lanes, Access{step.output, Layout::dense(shape)}});
}

Expression zeros_like(const Expression& expression) {
  return {expression.shape, {{.opcode = Opcode::literal, .dtype = expression.dtype()}}};
}

int preferred_lanes(const Expression& expression, DType stored) {
  int most = full_lanes(stored);
  int fewest = most;
  for (const Instruction& instruction : expression.code) {
    if (instruction.opcode != Opcode::load) continue;
    const Layout flat = instruction.access.layout.coalesced();
    if (flat.rank() == 0 || flat.strides.back() == 0) continue;
    most = std::max(most, full_lanes(instruction.dtype));
    fewest = std::min(fewest, full_lanes(instruction.dtype));
  }
  return std::min(most, 2 * fewest);
}

bool is_contiguous_along(const Expression& expression, AxisGroup axes) {
  const Layout* read = main_read(expression);
  if (read == nullptr) return false;
  const Layout along = read->axes(axes.begin, axes.end).coalesced();
  return along.rank() > 0 && along.strides.back() == 1;
}

const Layout* main_read(const Expression& expression) {
  const Layout* largest = nullptr;
  for (const Instruction& instruction : expression.code) {
    if (instruction.opcode != Opcode::load) continue;
    const Layout& layout = instruction.access.layout;
    if (largest == nullptr || distinct_elements(layout) > distinct_elements(*largest)) {
      largest = &layout;
    }
  }
  return largest;
}

}  // namespace roost::cuda
