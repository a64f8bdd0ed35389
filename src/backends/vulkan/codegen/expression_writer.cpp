#include <algorithm>

#include "backends/vulkan/codegen/shader_writer.h"
#include "backends/vulkan/codegen/spelling.h"

namespace roost::vulkan {
namespace {

// A pack is an array of pieces.
class Glsl final : public Dialect {
 public:
  Glsl(ShaderWriter& writer, const Expression& expression, int lanes)
      : writer_(writer), code_(expression.code), lanes_(lanes) {}

  std::string_view loaded() const override { return "got"; }
  std::string_view each_lane() const override {
    return "    UNROLL for (int lane = 0; lane < lanes; ++lane) ";
  }
  bool reads_unaligned_packs() const override { return false; }

  std::string_view register_type(DType dtype) const override {
    return vulkan::register_type(dtype);
  }
  std::string_view raw_type(DType dtype) const override { return word_type(dtype); }
  std::string pack_type(DType dtype) const override {
    return fmt::format("uvec4[{}]", piece_count(dtype));
  }

  std::string address(int slot, DType /*dtype*/) override { return writer_.address(slot); }
  std::string element(const Place& place) const override {
    return fmt::format("load{}({})", size_of(place.dtype), address_of(place));
  }
  std::string pack(const Place& place, bool /*aligned*/) const override {
    std::string pieces;
    for (int i = 0; i < piece_count(place.dtype); ++i) {
      pieces += fmt::format("{}load_piece{}({} + {})", i == 0 ? "" : ", ", piece_bytes(place.dtype),
                            address_of(place), 16 * i);
    }
    return fmt::format("{}({})", pack_type(place.dtype), pieces);
  }
  std::string lane_of(DType dtype, std::string_view pack) const override {
    return fmt::format("get{0}({1}[lane / {2}], lane % {2})", size_of(dtype), pack,
                       full_lanes(dtype));
  }
  std::string widened(DType dtype, std::string_view raw) const override {
    return fmt::format("{}_value({})", short_name(dtype), raw);
  }

  std::string as_number(DType dtype, const std::string& position) const override {
    return size_of(dtype) == 8 ? fmt::format("long_of({})", position) : position;
  }

  std::string call(const Instruction& instruction) const override {
    std::vector<std::string> operands;
    operands.reserve(instruction.operands.size());
    for (const int operand : instruction.operands) operands.push_back(fmt::format("v{}", operand));
    return call_text(
        {instruction.function, code_[instruction.operands.back()].dtype, instruction.dtype},
        operands);
  }

  std::string cell(int index, std::string_view extent,
                   const std::optional<IndexCheck>& check) override {
    const bool wide = size_of(code_[index].dtype) == 8;
    const std::string both =
        fmt::format("{0}(v{1}), {0}({2})", wide ? "long_of" : "int", index, extent);
    if (!check) return fmt::format("Index(fn_cell({}))", both);
    const std::string status = writer_.address(Pointer::kStatus);
    return fmt::format("Index(fn_checked_cell({}, {}, {}, {}, {}))", both, check->from_end, status,
                       Fault::kSiteBits, writer_.argument(check->site));
  }

  /// Statements that store `values`.
  std::string store(const Place& to, bool as_pack) const {
    const std::size_t size = size_of(to.dtype);
    const std::string bits = fmt::format("{}_bits(values[lane])", short_name(to.dtype));
    if (!as_pack) {
      return fmt::format("{}store{}({}, {});\n", each_lane(), size, address_of(to), bits);
    }
    return fmt::format(
        "    UNROLL for (int first = 0; first < lanes; first += {0}) {{\n"
        "      uvec4 piece = uvec4(0);\n"
        "      UNROLL for (int lane = first; lane < first + {0}; ++lane) "
        "put{1}(piece, lane - first, {2});\n"
        "      store_piece{3}({4} + first * {1}, piece);\n    }}\n",
        piece_bytes(to.dtype) / size, size, bits, piece_bytes(to.dtype), address_of(to));
  }

 private:
  static std::string address_of(const Place& place) {
    return fmt::format("address({}, {}, {})", place.base, place.offset, size_of(place.dtype));
  }
  std::size_t piece_bytes(DType dtype) const {
    return std::min<std::size_t>(lanes_ * size_of(dtype), 16);
  }
  int piece_count(DType dtype) const { return std::max(lanes_ / full_lanes(dtype), 1); }

  ShaderWriter& writer_;
  const std::vector<Instruction>& code_;
  int lanes_;
};

}  // namespace

void ShaderWriter::expression(const Expression& expression, const ExpressionForm& form) {
  Glsl glsl(*this, expression, form.lanes);
  const ExpressionCode code = emit(*this, glsl, expression, form);
  const std::string& name = form.name;
  std::string at;
  for (std::size_t group = 0; group < form.groups.size(); ++group)
    at += fmt::format(", i{}", group);
  const auto anchor = std::find_if(expression.code.begin(), expression.code.end(),
                                   [](const auto& one) { return one.opcode == Opcode::anchor; });
  const bool anchored = anchor != expression.code.end();
  const std::string inputs =
      name + "_Loaded got" +
      (anchored ? fmt::format(", {0}_Anchor anchor[{0}_anchors]", name) : "");

  define("lanes", form.lanes);
  define(name + "_lanes", form.lanes);
  define(name + "_anchors", form.lanes * form.anchors_each);
  define(name + "_Type", register_type(expression.dtype()));
  if (anchored) define(name + "_Anchor", register_type(anchor->dtype));
  // GLSL has no empty structs.
  line("struct {}_Loaded {{\n{}}};", name,
       code.members.empty() ? "    int nothing;\n" : code.members);
  line("{0}_Loaded {0}_load({1}) {{\n    {0}_Loaded got;\n{2}    return got;\n}}", name,
       code.parameters.substr(2), code.loads);
  line(
      "void {0}_compute({1}, out {0}_Type values[lanes]{2}) {{\n{3}{4}{{\n{5}"
      "      values[lane] = v{6};\n    }}\n}}",
      name, inputs, code.parameters, code.once, glsl.each_lane(), code.per_lane,
      expression.code.size() - 1);
  if (!anchored) {
    line(
        "void {0}_evaluate(out {0}_Type values[lanes]{1}) {{ {0}_compute({0}_load({2}), "
        "values{3}); }}",
        name, code.parameters, at.substr(2), at);
  }
  if (code.store) {
    line("void {0}_store({0}_Type values[lanes]{1}) {{\n{2}}}", name, code.parameters,
         glsl.store(*code.store, code.stores_pack));
    line(
        "void {0}_finish({1}{2}) {{\n    {0}_Type values[lanes];\n"
        "    {0}_compute(got{3}, values{4});\n    {0}_store(values{4});\n}}",
        name, inputs, code.parameters, anchored ? ", anchor" : "", at);
  }
  line("#undef lanes");
}

}  // namespace roost::vulkan
