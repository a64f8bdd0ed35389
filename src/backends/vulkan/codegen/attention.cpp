#include "backends/gpu/parts.h"
#include "backends/vulkan/codegen/expression_writer.h"
#include "backends/vulkan/codegen/generators.h"
#include "backends/vulkan/codegen/spelling.h"

namespace roost::vulkan {
namespace {

constexpr int kLargestTeam = 32;
const AxisGroups kByHead = {{0, 2}, {2, 3}, {3, 4}};

int depth_of(const Step& step) { return static_cast<int>(step.inputs[0].shape[3].hint()); }
int width_of(const Step& step) { return static_cast<int>(step.shape[3].hint()); }
int lanes_for(const Dim& depth, const Dim& width) {
  return lanes_dividing(depth, lanes_dividing(width, 8));
}

struct Lanes {
  int elements = 1;
  int bias = 1;
};

// Includes attention.glsl.
void write_common(ShaderWriter& writer, const Step& step, const Lanes& lanes) {
  const Attention& attention = std::get<Attention>(step.op);
  const Dims& query = step.inputs[0].shape;
  const Dims& value = step.inputs[2].shape;
  writer.real("scale", attention.scale);
  writer.flag("kZeroMaskedRows", attention.zero_masked_rows);
  writer.flag("kKeepsNan", attention.keeps_nan);
  writer.define("kDepth", depth_of(step));
  writer.define("kWidth", width_of(step));
  writer.size("heads", query[1]);
  writer.size("group", floor_div(query[1], value[1]));
  writer.size("queries", query[2]);
  writer.size("keys", value[2]);
  write_expression(writer, step.inputs[0], {"Query", kByHead, lanes.elements});
  write_expression(writer, step.inputs.size() > 3 ? step.inputs[3] : zeros_like(step.inputs[0]),
                   {"Bias", kByHead, lanes.bias});
  if (step.inputs.size() > 4) {
    writer.flag("HAS_SPANS", true);
    write_expression(writer, step.inputs[4], {"Spans", kByHead});
  }
  write_result(writer, step, lanes.elements);
  writer.include("attention.glsl");
}

Dim block_count(const Step& step, int queries_in_block) {
  const Dims& query = step.inputs[0].shape;
  return query[0] * query[1] * ceil_div(query[2], queries_in_block);
}

// The last position of the keys or the values: computed and stored, or else read where it lies.
void write_newest(ShaderWriter& writer, const Step& step, int input, int lanes) {
  Access last = *step.inputs[input].as_load();
  last.layout.offset = last.layout.offset + (last.layout.shape[2] - 1) * last.layout.strides[2];
  last.layout.shape[2] = 1;
  last.layout.strides[2] = 0;
  const Step* append = append_to(step, input);
  const Expression in_place = {last.layout.shape,
                               {{.opcode = Opcode::load, .dtype = step.dtype, .access = last}}};
  const std::string name = input == 1 ? "NewKeys" : "NewValues";
  writer.flag("kStores" + name, append != nullptr);
  write_expression(writer, append != nullptr ? append->inputs[0] : in_place,
                   {name, kByHead, lanes, last});
}

/// See shaders/attention_registers.glsl.
struct RegisterPlan {
  int threads = kUsualThreads;
  bool splits_keys = false;
};

Shader register_attention(const Step& step, const Context& context, const RegisterPlan& plan) {
  const int lanes = lanes_for(depth_of(step), width_of(step));
  const int team =
      power_of_two_in(std::max(depth_of(step), width_of(step)) / lanes, 1, kLargestTeam);
  const int parts = plan.splits_keys ? plan.threads / team : 1;
  ShaderWriter writer(context);
  write_common(writer, step, {lanes, 1});
  writer.define("kTeam", team);
  writer.define("kParts", parts);
  writer.define("kInFlight", context.target.unrolls ? 4 : 1);
  write_expression(writer, step.inputs[1], {"Keys", kByHead, lanes});
  write_expression(writer, step.inputs[2], {"Values", kByHead, lanes});
  if (!step.appends.empty()) {
    writer.flag("APPENDS", true);
    writer.line("#define ROUNDED(x) {0}_value({0}_bits(x))", short_name(step.dtype));
    for (const int input : {1, 2}) write_newest(writer, step, input, lanes);
  }
  writer.include("attention_registers.glsl");
  return std::move(writer).finish(plan.splits_keys
                                      ? fmt::format("attention step, keys split {} ways", parts)
                                      : fmt::format("attention in registers, teams of {}", team),
                                  {block_count(step, plan.threads / team / parts), plan.threads});
}

/// See shaders/attention_matrices.glsl.
struct MatrixPlan {
  int warps = 4;
  int keys = 64;

  int own_pieces(const Step& step) const {
    return 16 * (std::max(depth_of(step) / 8, keys / 4) + 1);
  }
  int pieces(const Step& step) const {
    return keys * (depth_of(step) / 8 + width_of(step) / 8 + 2) + warps * own_pieces(step);
  }
};

void write_piece_reader(ShaderWriter& writer, std::string_view name, const Access& access) {
  const Layout& layout = access.layout;
  writer.line(
      "uvec4 {}(Index head, Index key, int element) {{\n"
      "  return load_piece16(address({}, {} + {} + key * {} + element, 2));\n}}",
      name, writer.address(access.slot), writer.text(layout.offset),
      writer.walk(layout.axes(0, 2), "head"), writer.text(layout.strides[2]));
}

Shader matrix_attention(const Step& step, const Context& context, const MatrixPlan& plan) {
  ShaderWriter writer(context);
  write_common(writer, step, {8, lanes_dividing(step.inputs[2].shape[2], 8)});
  writer.define("kKeys", plan.keys);
  writer.define("kOwnPieces", plan.own_pieces(step));
  write_piece_reader(writer, "key_piece", *step.inputs[1].as_load());
  write_piece_reader(writer, "value_piece", *step.inputs[2].as_load());
  writer.matrices(plan.pieces(step));
  writer.include("attention_matrices.glsl");
  return std::move(writer).finish(
      fmt::format("attention on cooperative matrices, {} warps over {} keys", plan.warps,
                  plan.keys),
      {block_count(step, 16 * plan.warps), plan.warps * context.target.warp()});
}

std::vector<MatrixPlan> matrix_plans(const Step& step, const Target& target) {
  constexpr int kLargestHead = 128;
  const auto suits = [&](int input, int size) {
    return size % 16 == 0 && size <= kLargestHead &&
           has_aligned_lines(step.inputs[input].as_load()->layout, step.dtype);
  };
  if (!uses_matrices(step.dtype, target) || !suits(1, depth_of(step)) ||
      !suits(2, width_of(step))) {
    return {};
  }
  std::vector<MatrixPlan> plans = {{4, 32}, {2, 64}, {4, 64}, {8, 32}, {2, 32}};
  if (2 * block_count(step, 64).hint() <= target.cores) std::swap(plans[0], plans[1]);
  std::erase_if(plans, [&](const MatrixPlan& plan) {
    const int threads = plan.warps * target.warp();
    // Each thread also has a few floats there.
    return plan.pieces(step) * 16 + threads * 12 > target.shared_bytes ||
           threads > target.most_threads;
  });
  return plans;
}

}  // namespace

bool has_attention_shader(DType dtype, const Dim& depth, const Dim& width) {
  const auto fits = [&](const Dim& size) {
    return size.is_constant() && size.hint() > 0 &&
           size.hint() <= kLargestTeam * lanes_for(depth, width);
  };
  return dtype != DType::float64 && fits(depth) && fits(width);
}

bool can_append_in_attention(const Step& step) {
  return step.inputs[0].shape[2] == 1 && appends_end_keys_and_values(step);
}

Candidates attention_shaders(const Step& step, const Context& context) {
  constexpr std::int64_t kFewQueries = 4;
  const Target& target = context.target;
  const Dim& queries = step.inputs[0].shape[2];
  if (queries.is_constant() && queries.hint() <= kFewQueries) {
    std::vector<RegisterPlan> plans = {{kUsualThreads, true}};
    if (target.most_threads >= 2 * kUsualThreads) plans.push_back({2 * kUsualThreads, true});
    return one_for_each(plans, step, context, register_attention);
  }
  const std::vector<MatrixPlan> plans = matrix_plans(step, target);
  if (!plans.empty()) return one_for_each(plans, step, context, matrix_attention);
  return one_for_each(std::vector<RegisterPlan>{{}}, step, context, register_attention);
}

}  // namespace roost::vulkan
