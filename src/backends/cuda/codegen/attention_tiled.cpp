#include <algorithm>

#include "backends/cuda/codegen/attention.h"
#include "backends/cuda/codegen/generators.h"
#include "backends/cuda/codegen/wgmma.h"

namespace roost::cuda {
namespace {

/// For the barriers, and the range of keys that each warp sees.
constexpr int kBookkeepingBytes = 256;

struct MmaPlan {
  int warps = 4;
  /// Of 16 queries, in each warp.
  int blocks = 1;
  int keys = 64;

  int queries() const { return warps * blocks * 16; }
};

struct WgmmaPlan {
  /// Of 64 queries.
  int groups = 2;
  int keys = 64;
  int resident = 1;

  int queries() const { return groups * 64; }
};

int depth_of(const Step& step) { return static_cast<int>(step.inputs[0].shape[3].hint()); }
int width_of(const Step& step) { return static_cast<int>(step.shape[3].hint()); }
int panels_in(int features) { return (features + 63) / 64; }

Dim block_count(const Step& step, int tile_queries) {
  const Dims& query = step.inputs[0].shape;
  return query[0] * query[1] * ceil_div(query[2], tile_queries);
}

// What attention_rows.cuh needs.
void write_rows(KernelWriter& writer, const Step& step, int tile_queries) {
  const Dims& query = step.inputs[0].shape;
  const bool has_spans = step.inputs.size() > 4;
  write_attention(writer, step, lanes_dividing(step.inputs[2].shape[2], 2));
  writer.flag("kHasSpans", has_spans);
  write_expression(writer, has_spans ? step.inputs[4] : zeros_like(step.inputs[0]),
                   {"Span", kByHead});
  writer.constant("kTileQueries", tile_queries);
  writer.varying_size("heads", query[0] * query[1]);
  writer.size("queries", query[2]);
}

// As kOwnPitch and kStageBytes in the kernel.
int shared_bytes(const Step& step, const MmaPlan& plan) {
  const auto pitch = [&](int size) {
    return (size + 15) / 16 * 16 * static_cast<int>(size_of(step.dtype)) + 16;
  };
  const int key = pitch(depth_of(step));
  return plan.queries() * std::max(key, panels_in(width_of(step)) * 128) +
         2 * plan.keys * (key + pitch(width_of(step))) + kBookkeepingBytes;
}

Kernel mma_kernel(const Step& step, const Context& context, const MmaPlan& plan) {
  const Dim group = group_of(step.inputs[0].shape, step.inputs[2].shape);
  const bool exact = step.dtype == DType::float32 && !context.tf32;
  KernelWriter writer(context);
  write_rows(writer, step, plan.queries());
  writer.constant("kKeys", plan.keys);
  writer.constant("kBlocks", plan.blocks);
  writer.flag("kExact", exact);
  write_row_address(writer, "query_row", *step.inputs[0].as_load(), step.dtype);
  write_row_address(writer, "key_row", *step.inputs[1].as_load(), step.dtype, group);
  write_row_address(writer, "value_row", *step.inputs[2].as_load(), step.dtype, group);
  writer.include("attention_mma.cuh");
  return std::move(writer).finish(
      "attention_mma",
      fmt::format("mma attention{}, {} warps of {} queries", exact ? " in split floats" : "",
                  plan.warps, plan.blocks * 16),
      {.blocks = block_count(step, plan.queries()),
       .threads = plan.warps * 32,
       .shared_bytes = shared_bytes(step, plan)},
      "attend(a);");
}

std::vector<MmaPlan> mma_plans(const Step& step, const Context& context) {
  const int line = std::max(depth_of(step), width_of(step)) * static_cast<int>(size_of(step.dtype));
  const int keys = line > 256 ? (line > 512 || size_of(step.dtype) == 2 ? 16 : 32) : 64;
  std::vector<MmaPlan> plans = {{4, 1, keys}, {2, 1, keys}, {8, 1, keys}};
  if (line <= 128) plans.push_back({4, 2, keys});
  if (block_count(step, 64).hint() * 2 <= context.target.multiprocessors) {
    std::swap(plans[0], plans[1]);
  }
  plans.push_back({1, 1, 16});
  std::erase_if(plans, [&](const MmaPlan& plan) {
    return shared_bytes(step, plan) > context.target.shared_memory_bytes;
  });
  return plans;
}

bool suits_wgmma(const Step& step, const Context& context) {
  // Tensor maps hold the count of keys, so each step of a generation would patch its graph.
  if (step.inputs[0].shape[2] == 1 && context.table->drifts(step.inputs[1].shape[2])) return false;
  return context.target.architecture == 90 && !context.wide_indices && size_of(step.dtype) == 2 &&
         std::all_of(step.inputs.begin(), step.inputs.begin() + 3, [](const Expression& input) {
           return has_forward_strides(input.as_load()->layout);
         });
}

Kernel wgmma_kernel(const Step& step, const Context& context, const WgmmaPlan& plan) {
  const int depth = panels_in(depth_of(step));
  const int width = panels_in(width_of(step));
  const int fixed_bytes = std::max(depth, width) * plan.queries() * 128 + kBookkeepingBytes;
  const int stage_bytes = (depth + width) * plan.keys * 128;
  const int budget = (context.target.shared_memory_bytes + 1024) / plan.resident - 1024;
  const int stages = std::clamp((budget - fixed_bytes) / stage_bytes, 2, 256 / plan.keys);
  const Dims& query = step.inputs[0].shape;

  KernelWriter writer(context);
  write_rows(writer, step, plan.queries());
  for (const int input : {0, 1, 2}) {
    const Access& access = *step.inputs[input].as_load();
    writer.add_map({writer.pointer_index({access.slot}), step.dtype, access.layout,
                    input == 0 ? plan.queries() : plan.keys});
  }
  writer.constant("kKeys", plan.keys);
  writer.constant("kStages", stages);
  writer.size("query_heads", query[1]);
  writer.size("group", group_of(query, step.inputs[2].shape));
  for (const int keys : {16, plan.keys}) write_wgmma(writer, {"score", step.dtype, keys});
  write_wgmma(writer, {"mix", step.dtype, 64, true});
  writer.include("attention_wgmma.cuh");
  const int bytes = fixed_bytes + stages * stage_bytes;
  writer.line("static_assert(sizeof(Shared) <= {});", bytes);
  return std::move(writer).finish("attention_wgmma",
                                  fmt::format("wgmma attention {}x{}, {} stages, {} resident",
                                              plan.queries(), plan.keys, stages, plan.resident),
                                  {.blocks = block_count(step, plan.queries()),
                                   .threads = plan.groups * 128,
                                   .blocks_per_multiprocessor = plan.resident,
                                   .shared_bytes = bytes},
                                  "attend(a);");
}

// The registers decide how many groups a multiprocessor holds.
std::vector<WgmmaPlan> wgmma_plans(const Step& step, const Context& context) {
  const int panels = panels_in(std::max(depth_of(step), width_of(step)));
  std::vector<WgmmaPlan> plans = {{2, 64, 1}, {1, 64, 1}};
  if (panels == 1) plans = {{2, 64, 2}, {1, 64, 4}, {1, 128, 3}, {2, 128, 2}};
  // Short tiles leave registers for a third block, which may save short sequences a second wave.
  if (panels == 1) plans.push_back({2, 32, 3});
  // With no bias to hold, a thread needs few enough registers for a fifth group.
  if (panels == 1 && step.inputs.size() == 3) plans.push_back({1, 64, 5});
  if (panels == 2) plans = {{2, 128, 1}, {1, 64, 2}, {3, 64, 1}};
  const bool is_short = step.inputs[0].shape[2].is_constant() && step.shape[1].hint() <= 64;
  if (is_short || block_count(step, 128).hint() < context.target.multiprocessors) {
    std::swap(plans[0], plans[1]);
  }
  return plans;
}

}  // namespace

std::vector<Kernel> tiled_attention_kernels(const Step& step, const Context& context) {
  std::vector<Kernel> kernels;
  if (suits_wgmma(step, context)) {
    for (const WgmmaPlan& plan : wgmma_plans(step, context)) {
      kernels.push_back(wgmma_kernel(step, context, plan));
    }
  }
  for (const MmaPlan& plan : mma_plans(step, context)) {
    kernels.push_back(mma_kernel(step, context, plan));
  }
  return kernels;
}

}  // namespace roost::cuda
