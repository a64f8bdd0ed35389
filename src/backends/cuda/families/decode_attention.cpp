// Attention with so few queries for each head of keys that one block takes them all.
#include <algorithm>

#include "backends/cuda/families/attention.h"

namespace roost::cuda {
namespace {

struct DecodePlan {
  int warps = 8;
  /// So many blocks share a long context: in a cluster, or else through the workspace.
  int split = 1;
  /// So many blocks share a core.
  int resident = 1;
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

// Whether the cache, and what says which of its rows to read, are settled while the previous kernel
// runs. That one started only when all before it had ended.
bool can_fetch_early(const Step& step, const Step* previous) {
  if (step.appends.size() != 2) return false;
  const AttentionOperands in(step);
  const auto is_append = [](const Step& x) { return std::holds_alternative<Append>(x.op); };
  if (in.spans == nullptr && std::ranges::all_of(step.appends, is_append)) return true;
  // A step with no work has no kernel, but one that makes the new rows has some.
  if (previous == nullptr || !previous->appends.empty() || previous->placement) return false;
  const auto is_unsettled = [&](const Expression* x) {
    return x != nullptr && std::ranges::any_of(x->code, [&](const Instruction& one) {
             return one.access.slot == previous->output;
           });
  };
  std::vector<const Expression*> early = {&in.key, &in.value, in.spans, in.pages};
  std::vector<const Expression*> rows = {&in.query};
  for (const Step& append : step.appends) {
    rows.push_back(&append.inputs.front());
    for (const Expression& places : std::span(append.inputs).subspan(1)) early.push_back(&places);
  }
  return std::ranges::any_of(rows, is_unsettled) && std::ranges::none_of(early, is_unsettled);
}

Kernel decode_kernel(const Step& step, const CodegenContext& context, const DecodePlan& plan) {
  const Target& target = context.target;
  const AttentionOperands in(step);
  const AttentionShape shape(step);
  CudaWriter writer(context);
  write_attention(writer, step, 1);
  write_result_row(writer, step);
  write_cache_rows(writer, step);
  writer.size("key_stride", in.key.as_load()->layout.strides[2]);
  writer.size("value_stride", in.value.as_load()->layout.strides[2]);
  write_appends(writer, step, 8);
  const bool is_early = can_fetch_early(step, context.previous);
  writer.flag("kFetchesEarly", is_early);
  if (in.spans != nullptr) {
    writer.flag("SKIPS_PADDING", true);
    writer.expression(*in.spans, {"Span", kByHead});
  }
  writer.define("kGroup", shape.group.hint());
  writer.define("kQueries", shape.queries.hint());
  writer.define("kSplit", plan.split);
  writer.flag("kExceedsCache", context.exceeds_cache);
  writer.flag("kOnTensorCores", uses_mma(step.dtype, target));
  // As many chunks as the registers hold.
  const std::size_t row_bytes = std::max(shape.depth, shape.width) * size_of(step.dtype);
  const bool is_crowded = plan.warps * plan.resident > 8;
  writer.define("kInFlight", row_bytes > 256 || (is_crowded && row_bytes > 128) ? 1
                             : row_bytes > 128 || is_crowded                    ? 2
                                                                                : 3);
  writer.expression(in.query, {"Query", kByHead, 8});
  if (plan.split > 1 && target.cluster == 1) {
    writer.workspace((shape.group * shape.queries).hint() * shape.width * 16 * plan.split);
  }
  writer.include(uses_mma(step.dtype, target) ? "decode_mma" : "decode_fma");
  writer.include("decode_attention");
  const std::int64_t bytes = shared_bytes(step, plan, target);
  writer.line("static_assert(sizeof(Shared) <= {});", bytes);
  return writer.finish(
      "decode_attention",
      fmt::format("decode attention{}, {} warps in {} blocks, {} resident",
                  is_early ? " that fetches early" : "", plan.warps, plan.split, plan.resident),
      {.blocks = shape.key_heads * plan.split,
       .threads = plan.warps * 32,
       .blocks_per_core = plan.resident,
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
  const AttentionShape shape(step);
  // The split is not tuned: tuning sees one context length, and the kernel must serve all.
  int split = target.cluster > 1 ? target.cluster : 16;
  while (split > 1 && shape.key_heads.hint() * split > target.cores) split /= 2;
  // Four warps leave room for the kernels around them, and eight are quicker over a long context.
  std::vector<DecodePlan> plans = {{8, split}, {4, split, 2}};
  // A block reads no keys while it starts and while it merges. With more heads than cores, smaller
  // blocks share a core and fill those gaps for each other.
  if (shape.key_heads.hint() > target.cores) {
    plans = {{4, 1, 3}, {4, 1, 2}, {6, 1, 2}, {8, 1}};
  }
  std::erase_if(plans, [&](const DecodePlan& plan) {
    const int warps = plan.warps * plan.resident;
    // A thread would have too few registers.
    return warps > 8 &&
           (!uses_mma(step.dtype, target) || std::max(shape.depth, shape.width) > 128 ||
            shared_bytes(step, plan, target) * plan.resident > target.shared_bytes);
  });
  return one_for_each(plans, step, context, decode_kernel);
}

Value prepare(Value node, const Target& /*target*/) {
  return with_aligned(node, {Attention::Operand::key, Attention::Operand::value});
}

bool adopts(const Step& step, const CodegenContext& context) {
  return std::holds_alternative<Attention>(step.op) &&
         has_few_queries(AttentionShape(step), context.target);
}

}  // namespace

const Family kDecodeAttention = {match, variants, prepare, adopts};

}  // namespace roost::cuda
