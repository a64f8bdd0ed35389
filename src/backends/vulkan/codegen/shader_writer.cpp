#include "backends/vulkan/codegen/shader_writer.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "backends/vulkan/codegen/spelling.h"
#include "graph/reductions.h"
#include "tensor/index_in.h"
#include "tensor/status.h"

namespace roost::vulkan {
namespace {

constexpr std::array kExtensions = {
    "GL_GOOGLE_include_directive",    "GL_EXT_buffer_reference",
    "GL_EXT_control_flow_attributes", "GL_EXT_shader_8bit_storage",
    "GL_EXT_shader_16bit_storage",    "GL_EXT_shader_explicit_arithmetic_types_int64",
    "GL_EXT_spirv_intrinsics",        "GL_EXT_shader_atomic_int64"};

/// A mode of SPV_KHR_float_controls, and the capability that it needs.
struct FloatMode {
  int mode;
  int capability;

  std::string for_width(unsigned bits) const {
    return fmt::format("spirv_execution_mode(capabilities = [{}], {}, {});\n", capability, mode,
                       bits);
  }
};
constexpr FloatMode kKeepSubnormals = {4459, 4464};
constexpr FloatMode kKeepSpecialValues = {4461, 4466};
constexpr FloatMode kRoundToEven = {4462, 4467};

Scalar extreme(DType dtype, bool highest) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (is_float(dtype)) return Scalar::of_real(highest ? kInfinity : -kInfinity);
  if (!is_signed_integer(dtype)) return Scalar::of_integer(highest ? -1 : 0);
  const std::int64_t most = std::numeric_limits<std::int64_t>::max() >> (64 - 8 * size_of(dtype));
  return Scalar::of_integer(highest ? most : -most - 1);
}

Scalar identity_of(Reduction reduction, DType dtype) {
  switch (reduction) {
    case Reduction::sum:
    case Reduction::mean: return Scalar::of_integer(0);
    case Reduction::product: return Scalar::of_integer(1);
    case Reduction::max:
    case Reduction::argmax: return extreme(dtype, false);
    default: return extreme(dtype, true);
  }
}

}  // namespace

std::string ShaderWriter::argument(const Dim& dim) {
  kernel_.dims.push_back(dim);
  return fmt::format("Index(a.d{})", kernel_.dims.size() - 1);
}

std::string ShaderWriter::wide_text(const Dim& dim) {
  if (!dim.is_constant()) return fmt::format("a.d{}", index_in(kernel_.dims, dim));
  if (dim.hint() == static_cast<std::int32_t>(dim.hint())) return std::to_string(dim.hint());
  return literal_text(DType::int64, Scalar::of_integer(dim.hint()));
}

std::string ShaderWriter::address(int slot) {
  return fmt::format("a.p{}", index_in(kernel_.pointers, Pointer{slot}));
}

std::string ShaderWriter::literal(DType dtype, const Scalar& value) const {
  // Drivers fold x * 0 to 0, even if it is `precise`, and so lose a NaN. This zero they cannot see.
  if (!is_float(dtype) || value.real != 0) return literal_text(dtype, value);
  const std::string_view bits = dtype == DType::float64
                                    ? "f64_value(u64(gl_WorkGroupID.z) | {:d}ul << 63)"
                                    : "f32_value(gl_WorkGroupID.z | {:d}u << 31)";
  return fmt::format(fmt::runtime(bits), std::signbit(value.real));
}

void ShaderWriter::function(std::string_view result, std::string_view name,
                            std::string_view parameters, std::string_view statements) {
  line("{} {}({}) {{\n  {}\n}}", result, name, parameters, statements);
}

void ShaderWriter::pointer(std::string_view name, const Pointer& pointer, DType /*dtype*/) {
  line("u64 {}() {{ return {}; }}", name, address(pointer.slot));
}

void ShaderWriter::element(DType dtype) {
  define("Word", word_type(dtype));
  define("kElementBytes", size_of(dtype));
  line(
      "#define ELEMENT_VALUE {0}_value\n#define ELEMENT_BITS {0}_bits\n#define ELEMENT_STORE "
      "store{1}",
      short_name(dtype), size_of(dtype));
}

void ShaderWriter::reduction(Reduction reduction, DType dtype) {
  const bool searches = reduction == Reduction::argmax || reduction == Reduction::argmin;
  if (searches && dtype == DType::boolean) dtype = DType::uint8;
  define("Value", register_type(dtype));
  line("Value identity() {{ return {}; }}", literal_text(dtype, identity_of(reduction, dtype)));
  if (searches) {
    define("BEATS", reduction == Reduction::argmax ? ">" : "<");
  } else {
    const std::array<std::string, 2> operands = {"x", "y"};
    line("Value reduced(Value x, Value y) {{ return {}; }}",
         call_text({function_of(reduction), dtype, dtype}, operands));
  }
  if (reduction == Reduction::mean) flag("AVERAGES", true);
  include("reductions");
}

void ShaderWriter::matrices(int pieces) {
  const Matrices kind = context_.target.spirv.matrices;
  if (kind == Matrices::emulated) {
    flag("MATRICES_EMULATED", true);
  } else {
    extensions_.emplace_back("GL_KHR_memory_scope_semantics");
    extensions_.emplace_back("GL_EXT_shader_explicit_arithmetic_types_float16");
    extensions_.emplace_back(kind == Matrices::khr ? "GL_KHR_cooperative_matrix"
                                                   : "GL_NV_cooperative_matrix");
    flag(kind == Matrices::khr ? "MATRICES_KHR" : "MATRICES_NV", true);
  }
  define("kPieces", pieces);
  define("kWarp", matrix_threads(context_.target));
  include("matrices");
}

std::string ShaderWriter::preamble() const {
  const Target& target = context_.target;
  std::vector<std::string> extensions(kExtensions.begin(), kExtensions.end());
  extensions.insert(extensions.end(), extensions_.begin(), extensions_.end());
  std::string traits = fmt::format("#define kSubgroup {}\n", target.warp);
  if (target.warp > 1) extensions.emplace_back("GL_KHR_shader_subgroup_shuffle");
  if (!target.is_software) traits += "#define UNROLLS\n";
  if (target.float64) traits += "#define HAS_FLOAT64\n";
  for (const unsigned bits : {16U, 32U, 64U}) {
    if ((target.spirv.special_value_widths & bits) != 0)
      traits += kKeepSpecialValues.for_width(bits);
  }
  if (target.spirv.keeps_subnormals) traits += kKeepSubnormals.for_width(32);
  if (target.spirv.rounds_float16) {
    extensions.emplace_back("GL_EXT_shader_explicit_arithmetic_types_float16");
    traits +=
        "#define ROUNDS_FLOAT16\n" + kRoundToEven.for_width(16) + kKeepSubnormals.for_width(16);
  }
  std::string text = "#version 450\n";
  for (const std::string& name : extensions) text += fmt::format("#extension {} : require\n", name);
  return text + traits +
         "#include \"types.glsl\"\n#include \"functions.glsl\"\n#include \"shuffles.glsl\"\n";
}

Kernel ShaderWriter::finish(std::string name, std::string description, const LaunchShape& launch) {
  // Vulkan does not promise that neighbouring invocations share a subgroup. The mask shows the
  // compiler that positions have no sign.
  line("void main() {{\n  thread = int(({}) & {}u);",
       context_.target.spirv.full_subgroups ? "gl_SubgroupID * kSubgroup + gl_SubgroupInvocationID"
                                            : "gl_LocalInvocationID.x",
       std::bit_ceil<unsigned>(launch.threads) - 1);
  if (context_.target.most_blocks >= std::numeric_limits<std::int32_t>::max()) {
    line("  block = Index(gl_WorkGroupID.x & 0x7FFFFFFFu);\n  run();");
  } else {
    line("  block = Index(gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x);");
    line("  if (block < {}) run();", argument(launch.blocks));
  }
  if (context_.target.is_software) {
    line("  report_if_cut_short({}, {}u);", address(Pointer::kStatus), Fault::kCutShort);
  }
  line("}}");

  std::string source = preamble() + "layout(binding = 0, std140) uniform Arguments {\n";
  for (std::size_t i = 0; i < kernel_.pointers.size(); ++i)
    source += fmt::format("  u64 p{};\n", i);
  for (std::size_t i = 0; i < kernel_.dims.size(); ++i) source += fmt::format("  i64 d{};\n", i);
  source += fmt::format(
      "}} a;\n#define kThreads {}\nlayout(local_size_x = kThreads) in;\nint thread;\nIndex "
      "block;\n",
      launch.threads);
  kernel_.name = std::move(name);
  kernel_.description = std::move(description);
  kernel_.source = source + body_;
  kernel_.blocks = launch.blocks;
  return std::move(kernel_);
}

}  // namespace roost::vulkan
