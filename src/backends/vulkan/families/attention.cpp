#include "backends/gpu/families/attention.h"

#include "backends/gpu/families/operands.h"
#include "backends/vulkan/families/families.h"
#include "graph/ragged_cache.h"

namespace roost::vulkan {
namespace {

constexpr int kLargestTeam = 32;

int lanes_for(const AttentionShape& shape) {
  return lanes_dividing(shape.depth, lanes_dividing(shape.width, 8));
}

// Includes attention.glsl.
void write_common(ShaderWriter& writer, const Step& step, int bias_lanes) {
  const AttentionOperands in(step);
  const AttentionShape shape(step);
  const int lanes = lanes_for(shape);
  write_attention(writer, step, bias_lanes);
  writer.size("heads", in.query.shape[1]);
  writer.size("group", shape.group);
  writer.expression(in.query, {"Query", kByHead, lanes});
  for (const Expression* cache : {&in.key, &in.value}) {
    const Expression rows = per_batch_entry(step, *cache);
    ExpressionForm form = {cache == &in.key ? "Keys" : "Values", kByHead, lanes};
    if (step.append_to(*cache) != nullptr) form.destination = *rows.as_load();
    writer.expression(rows, form);
  }
  if (in.spans != nullptr) {
    writer.flag("HAS_SPANS", true);
    writer.expression(*in.spans, {"Spans", kByHead});
  }
  writer.result(step, lanes);
  writer.include("attention");
}

/// See shaders/attention_registers.glsl.
struct RegisterPlan {
  int threads = kUsualThreads;
  bool splits_keys = false;
};

Kernel register_attention(const Step& step, const CodegenContext& context,
                          const RegisterPlan& plan) {
  const AttentionShape shape(step);
  const int team =
      power_of_two_in(std::max(shape.depth, shape.width) / lanes_for(shape), 1, kLargestTeam);
  const int parts = plan.splits_keys ? plan.threads / team : 1;
  ShaderWriter writer(context);
  write_common(writer, step, 1);
  writer.define("kTeam", team);
  writer.define("kParts", parts);
  writer.define("kInFlight", !context.target.is_software ? 4 : 1);
  if (!step.appends.empty()) write_appends(writer, step, lanes_for(shape));
  writer.include("attention_registers");
  return writer.finish("attention",
                       plan.splits_keys
                           ? fmt::format("decode attention, keys split {} ways", parts)
                           : fmt::format("flash attention in registers, teams of {}", team),
                       {shape.tile_count(plan.threads / team / parts), plan.threads});
}

/// See shaders/attention_matrices.glsl.
struct MatrixPlan {
  int warps = 4;
  int keys = 64;

  int own_pieces(const AttentionShape& shape) const {
    return 16 * (std::max(shape.depth / 8, keys / 4) + 1);
  }
  int pieces(const AttentionShape& shape) const {
    return keys * (shape.depth / 8 + shape.width / 8 + 2) + warps * own_pieces(shape);
  }
};

void write_piece_reader(ShaderWriter& writer, std::string_view name, const Access& access) {
  const Layout& layout = access.layout;
  writer.line(
      "uvec4 {}(Index head, Index key, int element) {{\n"
      "  return load_piece16(address({}, {} + {} + row_of_key(head, key) * {} + element, 2));\n}}",
      name, writer.address(access.slot), writer.text(layout.offset),
      writer.walk(layout.axes(0, 2), "head"), writer.text(layout.strides[2]));
}

Kernel matrix_attention(const Step& step, const CodegenContext& context, const MatrixPlan& plan) {
  ShaderWriter writer(context);
  const AttentionOperands in(step);
  const AttentionShape shape(step);
  write_common(writer, step, lanes_dividing(shape.keys, 8));
  writer.define("kKeys", plan.keys);
  writer.define("kOwnPieces", plan.own_pieces(shape));
  write_piece_reader(writer, "key_piece", *per_batch_entry(step, in.key).as_load());
  write_piece_reader(writer, "value_piece", *per_batch_entry(step, in.value).as_load());
  writer.matrices(plan.pieces(shape));
  writer.include("attention_matrices");
  return writer.finish(
      "attention",
      fmt::format("flash attention on cooperative matrices, {} warps over {} keys", plan.warps,
                  plan.keys),
      {shape.tile_count(16 * plan.warps), plan.warps * matrix_threads(context.target)});
}

bool suits_matrices(const AttentionShape& shape, const Target& target) {
  constexpr int kLargestHead = 128;
  const auto suits = [](int size) { return size % 16 == 0 && size <= kLargestHead; };
  return target.uses_tensor_cores(shape.dtype) && suits(shape.depth) && suits(shape.width);
}

std::vector<MatrixPlan> matrix_plans(const Step& step, const Target& target) {
  const AttentionOperands in(step);
  const AttentionShape shape(step);
  if (!suits_matrices(shape, target) || !has_aligned_lines(in.key.as_load()->layout, step.dtype) ||
      !has_aligned_lines(in.value.as_load()->layout, step.dtype)) {
    return {};
  }
  std::vector<MatrixPlan> plans = {{4, 32}, {2, 64}, {4, 64}, {8, 32}, {2, 32}};
  if (2 * shape.tile_count(64).hint() <= target.cores) std::swap(plans[0], plans[1]);
  std::erase_if(plans, [&](const MatrixPlan& plan) {
    const int threads = plan.warps * matrix_threads(target);
    // Each thread also has a few floats there.
    return plan.pieces(shape) * 16 + threads * 12 > target.shared_bytes ||
           threads > target.most_threads;
  });
  return plans;
}

std::optional<Absorbs> match(Value node, const Target& /*target*/) {
  const auto* attention = node.as<Attention>();
  if (attention == nullptr || node.dtype() == DType::float64) return std::nullopt;
  const AttentionShape shape(node);
  if (shape.depth == 0 || std::max(shape.depth, shape.width) > kLargestTeam * lanes_for(shape))
    return std::nullopt;
  return Absorbs{.inputs = Absorbs::input(0) | spanned_bias(*attention),
                 .result = true,
                 .appends = shape.queries == 1};
}

Value prepare(Value node, const Target& target) {
  if (!has_work(node)) return node;
  const AttentionOperands in(node.node());
  const bool aligns = suits_matrices(AttentionShape(node), target);
  Attention op = in.op;
  Values inputs;
  for (const Value& input : node.node().inputs) {
    // A mask that all queries share is one short line, and its spans would cost three more
    // launches.
    if (&input == in.spans && !reads_padded_cache(in) && layout_of(*in.bias).strides[2] == 0) {
      std::erase(op.operands, Attention::Operand::spans);
    } else {
      inputs.push_back(aligns && (&input == &in.key || &input == &in.value) ? aligned_lines(input)
                                                                            : input);
    }
  }
  return node.graph().add(op, std::move(inputs), node.dtype(), node.shape());
}

Variants variants(const Step& step, const CodegenContext& context) {
  constexpr std::int64_t kFewQueries = 4;
  const Target& target = context.target;
  const Dim queries = AttentionShape(step).queries;
  if (queries.is_constant() && queries.hint() <= kFewQueries) {
    std::vector<RegisterPlan> plans = {{kUsualThreads, true}};
    if (target.most_threads >= 2 * kUsualThreads) plans.push_back({2 * kUsualThreads, true});
    return one_for_each(plans, step, context, register_attention);
  }
  const std::vector<MatrixPlan> plans = matrix_plans(step, target);
  if (!plans.empty()) return one_for_each(plans, step, context, matrix_attention);
  return one_for_each(std::vector<RegisterPlan>{{}}, step, context, register_attention);
}

}  // namespace

const Family kAttention = {match, variants, prepare};

}  // namespace roost::vulkan
