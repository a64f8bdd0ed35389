// Attention with so few queries for each head of keys that one block takes them all.
#include <algorithm>

#include "backends/cuda/families/attention.h"

namespace roost::cuda {
namespace {

struct DecodePlan {
  int warps = 8;
  /// So many blocks share a long context: in a cluster, or else through the workspace.
  int split = 1;
};

bool has_few_queries(const AttentionShape& shape, const Target& target) {
  const Dim rows = shape.group * shape.queries;
  if (!shape.queries.is_constant() || !rows.is_constant()) return false;
  if (uses_mma(shape.dtype, target)) return rows.hint() <= 16 && rows.hint() * shape.width <= 1024;
  // With no tensor cores to spread them, each thread holds a part of every row's sums.
  return rows.hint() <= 8 && rows.hint() * shape.width <= 512 &&
         std::max(shape.depth, shape.width) <= 128;
}

// Enough for the kernel's Shared.
std::int64_t shared_bytes(const Step& step, const DecodePlan& plan, const Target& target) {
  const AttentionShape shape(step);
  const std::int64_t rows = (shape.group * shape.queries).hint();
  const std::int64_t appended = step.appends.empty() ? 0 : shape.queries.hint();
  const std::int64_t staged =
      rows * shape.depth + 2 * (appended + 1) * std::max(shape.depth, shape.width);
  const std::int64_t elements = rows * shape.width;
  return static_cast<std::int64_t>(size_of(step.dtype)) * staged +
         plan.warps * (rows * 8 + elements * 4) +
         (target.cluster > 1 ? 16 * (elements + plan.split) : 0) + 64;
}

Kernel decode_kernel(const Step& step, const CodegenContext& context, const DecodePlan& plan) {
  const Target& target = context.target;
  const AttentionOperands in(step);
  const AttentionShape shape(step);
  CudaWriter writer(context);
  write_attention(writer, step, 1);
  write_result_row(writer, step);
  write_cache_rows(writer, step);
  if (in.spans != nullptr && step.appends.empty()) {
    writer.flag("SKIPS_PADDING", true);
    writer.expression(*in.spans, {"Span", kByHead});
  }
  writer.define("kGroup", shape.group.hint());
  writer.define("kQueries", shape.queries.hint());
  writer.define("kSplit", plan.split);
  writer.flag("kOnTensorCores", uses_mma(step.dtype, target));
  // As many chunks as the registers hold.
  const std::size_t row_bytes = std::max(shape.depth, shape.width) * size_of(step.dtype);
  writer.define("kInFlight", row_bytes > 256 || (plan.warps > 8 && row_bytes > 128) ? 1
                             : row_bytes > 128 || plan.warps > 8                    ? 2
                                                                                    : 3);
  writer.expression(in.query, {"Query", kByHead, 8});
  for (const Expression* cache : {&in.key, &in.value}) {
    const std::string name = cache == &in.key ? "NewKeys" : "NewValues";
    const Step* append = step.append_to(*cache);
    writer.define("k" + name, append != nullptr ? shape.queries.hint() : 0);
    writer.expression(append != nullptr ? append->inputs[0] : zeros_like(in.query),
                      {name, kByHead, 8});
  }
  if (plan.split > 1 && target.cluster == 1) {
    writer.workspace((shape.group * shape.queries).hint() * shape.width * 16 * plan.split);
  }
  writer.include(uses_mma(step.dtype, target) ? "decode_mma" : "decode_fma");
  writer.include("decode_attention");
  const std::int64_t bytes = shared_bytes(step, plan, target);
  writer.line("static_assert(sizeof(Shared) <= {});", bytes);
  return writer.finish(
      "decode_attention",
      fmt::format("decode attention, {} warps in {} blocks", plan.warps, plan.split),
      {.blocks = shape.key_heads * plan.split,
       .threads = plan.warps * 32,
       .blocks_per_core = 1,
       .cluster = target.cluster > 1 ? plan.split : 1,
       .shared_bytes = static_cast<int>(bytes)});
}

std::optional<Absorbs> match(Value node, const Target& target) {
  const auto* attention = node.as<Attention>();
  if (attention == nullptr) return std::nullopt;
  const AttentionShape shape(node);
  if (!has_usual_heads(shape) || !has_few_queries(shape, target)) return std::nullopt;
  return Absorbs{
      .inputs = Absorbs::input(0) | spanned_bias(*attention), .appends = true, .extremes = true};
}

Variants variants(const Step& step, const CodegenContext& context) {
  const Target& target = context.target;
  // The split is not tuned: tuning sees one context length, and the kernel must serve all.
  int split = target.cluster > 1 ? target.cluster : 16;
  while (split > 1 && AttentionShape(step).key_heads.hint() * split > target.cores) split /= 2;
  std::vector<DecodePlan> plans = {{8, split}};
  if (uses_mma(step.dtype, target) &&
      shared_bytes(step, {12, split}, target) <= target.shared_bytes) {
    plans.push_back({12, split});
  }
  return one_for_each(plans, step, context, decode_kernel);
}

Value prepare(Value node, const Target& /*target*/) {
  return with_aligned(node, {Attention::Operand::key, Attention::Operand::value});
}

}  // namespace

const Family kDecodeAttention = {match, variants, prepare};

std::optional<Variants> as_decode_attention(const Step& step, const CodegenContext& context) {
  if (!has_few_queries(AttentionShape(step), context.target)) return std::nullopt;
  return variants(step, context);
}

}  // namespace roost::cuda
