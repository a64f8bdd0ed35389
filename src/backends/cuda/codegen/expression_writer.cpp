#include "backends/cuda/codegen/cuda_writer.h"
#include "backends/cuda/codegen/quantizers.h"
#include "backends/gpu/codegen/names.h"

namespace roost::cuda {
namespace {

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

class CudaDialect final : public Dialect {
 public:
  CudaDialect(CudaWriter& writer, const Expression& expression)
      : writer_(writer), code_(expression.code), quantizers_(quantizer_calls(code_, writer)) {}

  std::string_view loaded() const override { return "in"; }
  std::string_view each_lane() const override {
    return "#pragma unroll\n    for (int lane = 0; lane < lanes; ++lane) ";
  }
  bool reads_unaligned_packs() const override { return true; }

  std::string_view register_type(DType dtype) const override { return cuda::register_type(dtype); }
  std::string_view raw_type(DType dtype) const override { return stored_type(dtype); }
  std::string pack_type(DType dtype) const override {
    return fmt::format("Pack<{}, lanes>", stored_type(dtype));
  }
  std::string variable_type(DType /*dtype*/) const override { return "auto"; }

  std::string address(int slot, DType dtype) override { return writer_.address({slot}, dtype); }
  std::string element(const Place& place) const override {
    return fmt::format("{}[{}]", place.base, place.offset);
  }
  std::string pack(const Place& place, bool aligned) const override {
    return fmt::format("load_{}pack<lanes>({} + ({}))", aligned ? "" : "unaligned_", place.base,
                       place.offset);
  }
  std::string lane_of(DType /*dtype*/, std::string_view pack) const override {
    return fmt::format("{}[lane]", pack);
  }
  std::string widened(DType /*dtype*/, std::string_view raw) const override {
    return fmt::format("widen({})", raw);
  }

  std::string passed_literal(const Instruction& literal) const override {
    return quantizers_[&literal - code_.data()];
  }

  std::string call(const Instruction& instruction) const override {
    if (const std::string& own = quantizers_[&instruction - code_.data()]; !own.empty()) return own;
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
    const std::string callee = callee_of(instruction.function, instruction.dtype);
    return fmt::format("{}(v{}{})", callee, x[0], x.size() > 1 ? fmt::format(", v{}", x[1]) : "");
  }

  std::string cell(int index, std::string_view extent,
                   const std::optional<IndexCheck>& check) override {
    if (!check) return fmt::format("fn::clamp_index(v{}, {})", index, extent);
    const std::string status = writer_.address({Pointer::kStatus}, DType::uint64);
    // As an argument, so that all nodes of one kind share a binary.
    return fmt::format("fn::check_index<{}, {}>(v{}, {}, {}, {})", check->from_end,
                       Fault::kSiteBits, index, extent, status, writer_.argument(check->site));
  }

 private:
  std::string bitcast(std::string_view type, int operand) const {
    return fmt::format("widen(bit_cast<{}>(narrow<{}>(v{})))", type,
                       stored_type(code_[operand].dtype), operand);
  }

  CudaWriter& writer_;
  const std::vector<Instruction>& code_;
  std::vector<std::string> quantizers_;
};

}  // namespace

void CudaWriter::expression(const Expression& expression, const ExpressionForm& form) {
  CudaDialect dialect(*this, expression);
  const ExpressionCode code = emit(*this, dialect, expression, form);
  line("struct {} {{\n  static constexpr int lanes = {};\n  using Type = {};", form.name,
       form.lanes, register_type(expression.dtype()));
  line("  static constexpr int anchors = {};", form.lanes * form.anchors_each);
  line("  struct Loaded {{\n{}  }};", code.members);
  line("  INLINE static Loaded load(const Args& a{}) {{\n    Loaded in;\n{}    return in;\n  }}",
       code.parameters, code.loads);
  line(
      "  template <class Anchor>\n"
      "  INLINE static void compute(const Args& a, const Loaded& in, const Anchor* anchor, "
      "Type* out{}) {{\n{}{}{{\n{}      out[lane] = v{};\n    }}\n  }}",
      code.parameters, code.once, dialect.each_lane(), code.per_lane, expression.code.size() - 1);
  if (const std::optional<Place>& to = code.store) {
    line("  INLINE static void store(const Args& a, const Type* values{}) {{", code.parameters);
    if (form.extremes) {
      track(*form.extremes, expression.dtype());
      line("{}a.extremes.add(values[lane]);", dialect.each_lane());
    }
    const bool stores = !form.extremes || form.extremes->stores_result;
    if (stores && code.stores_pack) {
      line("    store_pack<lanes>({} + ({}), values);", to->base, to->offset);
    } else if (stores) {
      line("{}store_pack<1>({} + ({}), values + lane);", dialect.each_lane(), to->base, to->offset);
    }
    line("  }}");
  }
  line("}};");
}

}  // namespace roost::cuda
