#include <algorithm>

#include "backends/cuda/families/gemm.h"

namespace roost::cuda {
namespace {

struct GemvPlan {
  int warps = 8;
  /// How many of them share each group of 16 lines.
  int parts = 8;
};

// Of a row in shared memory, with any gaps.
std::int64_t staged_bytes(DType dtype, std::int64_t depth, const Target& target) {
  return uses_mma(dtype, target) ? (depth + 32) * 2
                                 : depth * static_cast<std::int64_t>(size_of(dtype) + 1);
}

GemvRows most_rows(DType dtype, std::int64_t depth, const Target& target) {
  constexpr std::int64_t kDeepest = 16384;
  // More would leave a core only one block.
  constexpr std::int64_t kMostStaged = 81 << 10;
  // Each row's sums from 16 warps, and what a norm needs.
  constexpr std::int64_t kSumBytes = 1024 + 64;
  if (depth > kDeepest || size_of(dtype) < 2) return {};
  const std::int64_t bytes = staged_bytes(dtype, depth, target);
  // Plain multiply-adds cost more with each row, which the tensor cores do not.
  const std::int64_t rows =
      std::min({kMostStaged / bytes, target.shared_bytes / (bytes + kSumBytes),
                std::int64_t{uses_mma(dtype, target) ? 8 : 4}});
  return {.plain = std::min<std::int64_t>(rows, 2), .quantized = rows};
}

int bits_of(const Step& step) {
  const std::optional<CodeFormat>& format = std::get<MatMul>(step.op).b_format;
  return format ? format->bits : static_cast<int>(8 * size_of(step.dtype));
}

// Of 64 bytes along a line.
std::int64_t step_count(const Step& step) {
  return (step.inputs[0].shape[1].hint() * bits_of(step) + 511) / 512;
}

// A thread holds two pieces of 16 bytes for each step, with their scales and zero points.
int most_steps_in_flight(const Step& step) {
  const std::optional<CodeFormat>& format = std::get<MatMul>(step.op).b_format;
  const int scalings = format ? std::max(128 / format->bits / scale_run(*format), 1) : 1;
  return 54 / (4 + 2 * scalings);
}

// Defines what gemv_weights.cuh needs. Gives Kernel::streamed.
std::vector<StreamedWeight> write_weights(CudaWriter& writer, const Step& step) {
  const BasicFactor<Expression> b = ContractionOperands(step).b;
  const Access& weight = *b.values.as_load();
  const std::vector<int> transposed = {1, 0};
  Layout lines = weight.layout.permuted(transposed);
  std::optional<WeightPacking> packing;
  // A weight is held once, so it is read in the form that a GEMM needs.
  const bool stays_plain = !writer.context().target.uses_tensor_cores(step.dtype);
  const bool across = !b.format && stays_plain && has_aligned_lines(weight.layout, step.dtype);
  if (!b.format && !across && !(stays_plain && has_aligned_lines(lines, step.dtype))) {
    packing = packing_for({weight.slot, lines}, 0, writer.context());
  }
  if (packing) lines = Layout::dense({packing->padded_columns(), packing->depth});
  const auto element = static_cast<std::int64_t>(size_of(b.values.dtype()));
  const Pointer pointer = {weight.slot, packing, reads_fragments(step, writer.context())};
  writer.flag("kWeightsAreConstant", has_constant_weights(step, writer.context()));
  writer.flag("kInterleaved", packing.has_value());
  writer.flag("kAcrossLines", across);
  writer.define("kLines", static_cast<int>(lines.shape[0].hint()));
  writer.line("INLINE const u8* line(const Args& a, i64 n) {{ return {} + {} + n * {}; }}",
              writer.address(pointer, DType::uint8), lines.offset.hint() * element,
              lines.strides[across ? 1 : 0].hint() * element);

  writer.flag("kHasCodes", b.format.has_value());
  b.format ? write_codes(writer, step, pointer.in_fragments)
           : writer.define("kBits", bits_of(step));
  writer.flag("kExceedsCache", writer.context().exceeds_cache);

  if (across || !has_constant_weights(step, writer.context()) || !lines.is_dense()) return {};
  const std::int64_t weights = lines.shape[0].hint() * step.inputs[0].shape[1].hint();
  std::vector<StreamedWeight> streamed = {
      {pointer, lines.offset.hint() * element, weights * bits_of(step) / 8}};
  if (b.format && b.scales) {
    const auto scale_bytes = static_cast<std::int64_t>(size_of(step.dtype));
    streamed.push_back({{b.scales->as_load()->slot}, 0, weights / b.format->block * scale_bytes});
  }
  return streamed;
}

// Memory would rest between two kernels, and for the whole of a step that streams nothing, such as
// attention. A kernel with few weights has fetched them early, and so has more room for those of
// the next. Dequantizing keeps a kernel from catching up, so codes gain only from such long rests.
std::int64_t bytes_to_prefetch(const Step& step, std::int64_t own, const CodegenContext& context) {
  if (!context.exceeds_cache || context.target.async_copy != AsyncCopy::tma) return 0;
  const std::int64_t cache = context.target.cache_bytes;
  return std::get<MatMul>(step.op).b_format ? cache * 11 / 25 - own
                                            : std::max(cache * 14 / 25 - own, cache / 6);
}

void write_prefetches(CudaWriter& writer, std::int64_t most) {
  const std::span<const StreamedWeight> upcoming = writer.context().upcoming;
  writer.include("streaming");
  writer.line("INLINE void prefetch_upcoming(const Args& a) {{");
  for (const StreamedWeight& weight : upcoming) {
    const std::int64_t largest = upcoming.front().size;
    const std::int64_t bytes = weight.size * std::min(most, largest) / largest / 128 * 128;
    if (bytes <= 0) continue;
    writer.line("  prefetch_share({} + {}, {});", writer.address(weight.pointer, DType::uint8),
                weight.offset, bytes);
  }
  writer.line("}}");
}

Kernel gemv_kernel(const Step& step, const CodegenContext& context, const GemvPlan& plan) {
  const Expression& left = step.inputs[0];
  const std::int64_t depth = left.shape[1].hint();
  const Dim& rows = step.shape[0];
  const Target& target = context.target;
  const std::int64_t most =
      rows.is_constant() ? rows.hint() : most_rows(step.dtype, depth, target).quantized;
  const std::int64_t steps = (step_count(step) + plan.parts - 1) / plan.parts;
  const std::int64_t rounds = tiles_in(steps, most_steps_in_flight(step));

  CudaWriter writer(context);
  writer.element(step.dtype);
  writer.define("kDepth", static_cast<int>(depth));
  writer.define("kMostRows", most);
  writer.define("kParts", plan.parts);
  writer.define("kInFlight", static_cast<int>((steps + rounds - 1) / rounds));
  writer.size("rows", rows);
  writer.size("columns", step.shape[1]);
  std::vector<StreamedWeight> streamed = write_weights(writer, step);
  write_prefetches(writer,
                   streamed.empty() ? 0 : bytes_to_prefetch(step, streamed.front().size, context));
  write_gemv_ends(writer, step);
  writer.include(uses_mma(step.dtype, target) ? "gemv_mma" : "gemv_fma");
  writer.include("gemv");
  const int lines = plan.warps / plan.parts * 16;
  const auto bytes = static_cast<int>(most * staged_bytes(step.dtype, depth, target));
  Kernel kernel = writer.finish(
      "gemv", fmt::format("GEMV, {} lines for {} warps", lines, plan.warps),
      {.blocks = ceil_div(ceil_div(step.shape[1], 32) * 32, lines),
       .threads = plan.warps * 32,
       .blocks_per_core = std::clamp(target.shared_bytes / (bytes + 4096), 1, 16 / plan.warps),
       .shared_bytes = bytes,
       .persistent = true});
  kernel.streamed = std::move(streamed);
  return kernel;
}

Variants variants(const Step& step, const CodegenContext& context) {
  std::vector<GemvPlan> plans = {{8, 8}, {8, 4}, {8, 2}, {8, 1}, {16, 16}, {16, 4}, {4, 4}, {4, 2}};
  const std::int64_t steps = step_count(step);
  const std::int64_t depth = step.inputs[0].shape[1].hint();
  std::erase_if(plans, [&](const GemvPlan& plan) {
    return (plan.parts > 1 && plan.parts > steps) || depth > plan.warps * 32 * 64;
  });
  // A warp needs several steps in flight, so few steps are shared by fewer warps.
  const auto is_worthwhile = [&](const GemvPlan& plan) {
    const std::int64_t tiles = step.shape[1].hint() / 16 / (plan.warps / plan.parts);
    return plan.warps == 8 && tiles >= 2 * context.target.cores && steps < 8 * plan.parts;
  };
  const auto tallest = std::find_if(plans.rbegin(), plans.rend(), is_worthwhile);
  if (tallest != plans.rend()) std::swap(plans.front(), *tallest);
  return one_for_each(plans, step, context, gemv_kernel);
}

}  // namespace

const Family kGemv = gemv_family<most_rows>(variants);

}  // namespace roost::cuda
