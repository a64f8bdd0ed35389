// Attention in tiles of queries, with an online softmax.
#include <algorithm>
#include <array>

#include "backends/cuda/codegen/wgmma.h"
#include "backends/cuda/families/attention.h"
#include "graph/build.h"

namespace roost::cuda {
namespace {

/// For the barriers, and the range of keys that each warp sees.
constexpr int kBookkeepingBytes = 256;

/// Each warp multiplies by itself: on the tensor cores, if they take the type.
struct WarpPlan {
  int warps = 4;
  /// Of 16 queries, in each warp.
  int blocks = 1;
  int keys = 64;

  int queries() const { return warps * blocks * 16; }
};
constexpr WarpPlan kSmallestPlan = {1, 1, 16};

struct WgmmaPlan {
  /// Of 64 queries.
  int groups = 2;
  int keys = 64;
  int resident = 1;

  int queries() const { return groups * 64; }
};

int panels_in(int features) { return (features + 63) / 64; }

// See first_feature in flash_softmax.cuh. Each part computes the scores again.
int parts_in(int width) { return (width + 255) / 256; }

int padded_width(int width) {
  const int unit = 8 * parts_in(width);
  return (width + unit - 1) / unit * unit;
}

/// As one block sees it.
struct FlashShape : AttentionShape {
  explicit FlashShape(const AttentionShape& whole) : AttentionShape(whole), parts(parts_in(width)) {
    width = padded_width(width) / parts;
  }
  explicit FlashShape(const Step& step) : FlashShape(AttentionShape(step)) {}

  Dim block_count(int tile_queries) const { return tile_count(tile_queries) * parts; }

  int parts;
};

// What flash_softmax.cuh needs.
void write_rows(CudaWriter& writer, const Step& step, int tile_queries, int tile_keys) {
  const AttentionOperands in(step);
  const FlashShape shape(step);
  write_attention(writer, step, lanes_dividing(shape.keys, 2), shape.parts);
  writer.define("kWidthParts", shape.parts);
  write_result_row(writer, step);
  write_row_address(writer, "query_row", *in.query.as_load());
  write_cache_rows(writer, step, shape.group);
  writer.flag("kHasSpans", in.spans != nullptr);
  writer.expression(in.spans != nullptr ? *in.spans : zeros_like(in.query), {"Span", kByHead});
  writer.define("kTileQueries", tile_queries);
  writer.define("kKeys", tile_keys);
  writer.flag("kHasWholeTiles", in.spans == nullptr && shape.keys.always_multiple_of(tile_keys));
  writer.varying_size("heads", shape.query_heads);
}

// As kOwnPitch and kStageBytes in the kernel.
int shared_bytes(const FlashShape& shape, const WarpPlan& plan) {
  const auto pitch = [&](int size) {
    return (size + 15) / 16 * 16 * static_cast<int>(size_of(shape.dtype)) + 16;
  };
  const int key = pitch(shape.depth);
  return plan.queries() * std::max(key, panels_in(shape.width) * 128) +
         2 * plan.keys * (key + pitch(shape.width)) + kBookkeepingBytes;
}

Kernel warp_kernel(const Step& step, const CodegenContext& context, const WarpPlan& plan) {
  const FlashShape shape(step);
  const bool has_mma = context.target.mma_for(step.dtype) != nullptr;
  const bool exact = has_mma && step.dtype == DType::float32 && !context.target.rounds_to_tf32;
  CudaWriter writer(context);
  write_rows(writer, step, plan.queries(), plan.keys);
  writer.define("kBlocks", plan.blocks);
  writer.define("kEmulation", static_cast<int>(exact ? Emulation::three_tf32 : Emulation::none));
  writer.include(has_mma ? "flash_mma" : "flash_fma");
  writer.include("flash_warp");
  return writer.finish(
      "flash_attention",
      fmt::format("{} flash attention{}, {} warps of {} queries", has_mma ? "mma" : "fma",
                  exact ? " in 3 x tf32" : "", plan.warps, plan.blocks * 16),
      {.blocks = shape.block_count(plan.queries()),
       .threads = plan.warps * 32,
       .shared_bytes = shared_bytes(shape, plan)});
}

std::vector<WarpPlan> warp_plans(const FlashShape& shape, const Target& target) {
  const int line = std::max(shape.depth, shape.width) * static_cast<int>(size_of(shape.dtype));
  int keys = line > 256 ? 16 : 64;
  // The many multiplications of float32 need more warps on a core to hide their latency.
  if (size_of(shape.dtype) == 4 && line > 128 && line <= 512) keys = 32;
  // A tile that is on its way takes registers.
  if (target.async_copy == AsyncCopy::none && line > 128) keys = std::max(keys / 2, 16);
  std::vector<WarpPlan> plans = {{4, 1, keys}, {2, 1, keys}, {8, 1, keys}};
  if (line <= 128) plans.push_back({4, 2, keys});
  if (shape.block_count(64).hint() * 2 <= target.cores) std::swap(plans[0], plans[1]);
  plans.push_back(kSmallestPlan);
  const auto is_too_large = [&](const WarpPlan& plan) {
    return shared_bytes(shape, plan) > target.shared_bytes;
  };
  for (WarpPlan& plan : plans) {
    while (plan.keys > 16 && is_too_large(plan)) plan.keys /= 2;
  }
  std::erase_if(plans, is_too_large);
  return plans;
}

bool suits_wgmma(const Step& step, const CodegenContext& context) {
  const AttentionOperands in(step);
  const FlashShape shape(step);
  if (in.pages != nullptr) return false;
  // Tensor maps hold the count of keys, so each step of a generation would patch its graph.
  if (shape.queries == 1 && context.table->changes(shape.keys)) return false;
  return context.target.warpgroup_mma && !context.wide_indices && size_of(step.dtype) == 2 &&
         std::ranges::all_of(
             std::array{&in.query, &in.key, &in.value},
             [](const Expression* input) { return has_forward_strides(input->as_load()->layout); });
}

Kernel wgmma_kernel(const Step& step, const CodegenContext& context, const WgmmaPlan& plan) {
  const AttentionOperands in(step);
  const FlashShape shape(step);
  const int depth = panels_in(shape.depth);
  const int width = panels_in(shape.width);
  const int fixed_bytes = std::max(depth, width) * plan.queries() * 128 + kBookkeepingBytes;
  const int stage_bytes = (depth + width) * plan.keys * 128;
  const int budget = (context.target.shared_bytes + 1024) / plan.resident - 1024;
  const int stages = std::clamp((budget - fixed_bytes) / stage_bytes, 2, 256 / plan.keys);

  CudaWriter writer(context);
  write_rows(writer, step, plan.queries(), plan.keys);
  for (const Expression* input : {&in.query, &in.key, &in.value}) {
    const Access& access = *input->as_load();
    writer.add_map({writer.pointer_index({access.slot}), step.dtype, access.layout,
                    input == &in.query ? plan.queries() : plan.keys});
  }
  writer.define("kStages", stages);
  writer.size("query_heads", in.query.shape[1]);
  writer.size("group", shape.group);
  for (const int keys : {16, plan.keys}) write_wgmma(writer, {"score", step.dtype, keys});
  write_wgmma(writer, {"mix", step.dtype, 64, true, true});
  writer.include("flash_wgmma");
  const int bytes = fixed_bytes + stages * stage_bytes;
  writer.line("static_assert(sizeof(Shared) <= {});", bytes);
  return writer.finish("flash_attention_wgmma",
                       fmt::format("wgmma flash attention {}x{}, {} stages, {} resident",
                                   plan.queries(), plan.keys, stages, plan.resident),
                       {.blocks = shape.block_count(plan.queries()),
                        .threads = plan.groups * 128,
                        .blocks_per_core = plan.resident,
                        .shared_bytes = bytes});
}

// The registers decide how many groups a core holds.
std::vector<WgmmaPlan> wgmma_plans(const Step& step, const Target& target) {
  const FlashShape shape(step);
  const int panels = panels_in(std::max(shape.depth, shape.width));
  std::vector<WgmmaPlan> plans = {{2, 64, 1}, {1, 64, 1}};
  if (panels == 1) plans = {{2, 64, 2}, {1, 64, 4}, {1, 128, 3}, {2, 128, 2}};
  // Short tiles leave registers for a third block, which may save short sequences a second wave.
  if (panels == 1) plans.push_back({2, 32, 3});
  // With no bias to hold, a thread needs few enough registers for a fifth group.
  if (panels == 1 && AttentionOperands(step).bias == nullptr) plans.push_back({1, 64, 5});
  if (panels == 2) plans = {{2, 128, 1}, {1, 64, 2}, {3, 64, 1}};
  // Two stages of longer tiles would not fit beside the queries.
  if (panels > 4) plans = {{panels <= 8 ? 2 : 1, 32, 1}, {1, 32, 1}};
  const bool is_short = shape.queries.is_constant() && shape.queries.hint() <= 64;
  if (is_short || shape.block_count(128).hint() < target.cores) std::swap(plans[0], plans[1]);
  return plans;
}

// With less shared memory a core would hold too few warps, and two GEMMs are faster. So they are
// for few queries.
bool takes_wide_heads(const AttentionShape& shape, const Target& target, Guards& guards) {
  constexpr int kDeepest = 768;
  constexpr int kFewQueries = 16;
  return target.warpgroup_mma && size_of(shape.dtype) == 2 && shape.depth <= kDeepest &&
         shape.width <= kDeepest && guards.less(kFewQueries, shape.queries);
}

std::optional<Absorbs> match(Value node, const Target& target) {
  const auto* attention = node.as<Attention>();
  if (attention == nullptr) return std::nullopt;
  AttentionShape shape(node);
  // To pad the heads would copy the whole pool.
  if (AttentionOperands(node.node()).pages != nullptr && !has_usual_heads(shape)) {
    return std::nullopt;
  }
  if (shape.depth == 0) return std::nullopt;
  shape.depth = (shape.depth + 7) / 8 * 8;
  shape.width = padded_width(shape.width);
  if (!(has_usual_heads(shape) || takes_wide_heads(shape, target, node.guards())) ||
      warp_plans(FlashShape(shape), target).empty()) {
    return std::nullopt;
  }
  // Rows that masked keys have spoilt are stored twice.
  const bool extremes = !attention->skips_masked;
  if (const std::optional<int> bias = attention->position_of(Attention::Operand::bias);
      bias && is_sum_of_broadcasts(node.input(*bias), shape)) {
    return Absorbs{
        .inputs = Absorbs::input(*bias), .extremes = extremes, .reshapes = Absorbs::input(*bias)};
  }
  return Absorbs{.inputs = spanned_bias(*attention), .extremes = extremes};
}

Variants variants(const Step& step, const CodegenContext& context) {
  Variants all =
      one_for_each(warp_plans(FlashShape(step), context.target), step, context, warp_kernel);
  if (!suits_wgmma(step, context)) return all;
  const Variants better =
      one_for_each(wgmma_plans(step, context.target), step, context, wgmma_kernel);
  all.insert(all.begin(), better.begin(), better.end());
  return all;
}

// Zeros fill heads up to a multiple of 8 features, in each part.
Value prepare(Value node, const Target& /*target*/) {
  using enum Attention::Operand;
  Values inputs = node.node().inputs;
  for (Value& x : std::span(inputs).first(3)) {
    const Dim size =
        &x == &inputs[2] ? padded_width(AttentionShape(node).width) : ceil_div(x.dim(3), 8) * 8;
    x = pad(x, Dims(4), {0, 0, 0, size - x.dim(3)}, scalar_like(x, 0));
  }
  Dims shape = node.shape();
  shape[3] = inputs[2].dim(3);
  const Value padded = node.graph().add(node.node().op, inputs, node.dtype(), shape);
  return slice(with_aligned(padded, {query, key, value}), 3, 0, node.dim(3));
}

}  // namespace

const Family kFlashAttention = {match, variants, prepare};

}  // namespace roost::cuda
