#include <algorithm>

#include "backends/cuda/codegen/expression_writer.h"
#include "backends/cuda/codegen/generators.h"

namespace roost::cuda {
namespace {

struct AttentionPlan {
  int warps = 4;
  /// Of 16 queries, in each warp.
  int blocks = 1;
  int keys = 64;

  int queries() const { return warps * blocks * 16; }
};

// As Lines::kPitch in the kernel.
int pitch(const Dim& size) { return static_cast<int>((size.hint() + 15) / 16 * 32 + 16); }

int shared_bytes(const Step& step, const AttentionPlan& plan) {
  const int key = pitch(step.inputs[1].shape[3]);
  const int value = pitch(step.inputs[2].shape[3]);
  return plan.queries() * std::max(key, value) + 2 * plan.keys * (key + value);
}

void write_row_address(KernelWriter& writer, std::string_view name, const Access& access,
                       DType dtype) {
  const std::string base = writer.address({access.slot}, dtype);
  const std::string start = writer.text(access.layout.offset);
  const std::string head = writer.walk(access.layout.axes(0, 2), "head");
  writer.line(
      "INLINE Element* {}(const Args& a, Index head, Index at) {{\n"
      "  return {} + ({} + {} + at * {});\n}}",
      name, base, start, head, writer.text(access.layout.strides[2]));
}

Kernel attention_kernel(const Step& step, const Context& context, const AttentionPlan& plan) {
  const Dims& query = step.inputs[0].shape;
  const Dims& value = step.inputs[2].shape;
  const Dim heads = query[0] * query[1];
  const bool has_bias = step.inputs.size() > 3;
  KernelWriter writer(context);
  writer.line("using Element = {};", stored_type(step.dtype));
  writer.line("constexpr float kScale = {:a};",
              static_cast<float>(std::get<Attention>(step.op).scale));
  writer.flag("kHasBias", has_bias);
  writer.constant("kDepth", static_cast<int>(query[3].hint()));
  writer.constant("kWidth", static_cast<int>(value[3].hint()));
  writer.constant("kKeys", plan.keys);
  writer.constant("kBlocks", plan.blocks);
  writer.size("queries", query[2]);
  writer.size("keys", value[2]);
  write_row_address(writer, "query_row", *step.inputs[0].as_load(), step.dtype);
  write_row_address(writer, "key_row", *step.inputs[1].as_load(), step.dtype);
  write_row_address(writer, "value_row", *step.inputs[2].as_load(), step.dtype);
  const std::vector<int> heads_first = {0, 2, 1, 3};
  write_row_address(writer, "result_row",
                    {step.output, Layout::dense(step.shape).permuted(heads_first)}, step.dtype);
  const Expression zero{{query[0], query[1], query[2], value[2]},
                        {{.opcode = Opcode::literal, .dtype = step.dtype}}};
  write_expression(writer, has_bias ? step.inputs[3] : zero,
                   {"Bias", {{0, 2}, {2, 3}, {3, 4}}, lanes_dividing(value[2], 2)});
  writer.include("attention.cuh");
  return std::move(writer).finish(
      "attention",
      fmt::format("mma attention, {} warps of {} queries", plan.warps, plan.blocks * 16),
      {.blocks = heads * ceil_div(query[2], plan.queries()),
       .threads = plan.warps * 32,
       .shared_bytes = shared_bytes(step, plan)},
      "attend(a);");
}

}  // namespace

bool has_attention_kernel(DType dtype, const Dim& depth, const Dim& width, const Target& target) {
  const auto fits = [](const Dim& size) {
    return size.is_constant() && size.hint() > 0 && size.hint() % 8 == 0 && size.hint() <= 256;
  };
  return uses_tensor_cores(dtype, target, false) && fits(depth) && fits(width);
}

std::vector<Kernel> attention_kernels(const Step& step, const Context& context) {
  const Dims& query = step.inputs[0].shape;
  const std::int64_t largest = std::max(query[3].hint(), step.shape[3].hint());
  const int keys = largest > 128 ? 16 : 64;
  std::vector<AttentionPlan> plans = {{4, 1, keys}, {2, 1, keys}, {8, 1, keys}};
  if (largest <= 64) plans.insert(plans.end(), {{4, 2, keys}, {7, 1, keys}, {7, 2, keys}});
  std::erase_if(plans, [&](const AttentionPlan& plan) {
    return shared_bytes(step, plan) > context.target.shared_memory_bytes;
  });
  const std::int64_t blocks = (query[0] * query[1] * ceil_div(query[2], 64)).hint();
  if (blocks * 2 <= context.target.multiprocessors) std::swap(plans[0], plans[1]);
  std::vector<Kernel> kernels;
  kernels.reserve(plans.size());
  for (const AttentionPlan& plan : plans) kernels.push_back(attention_kernel(step, context, plan));
  return kernels;
}

}  // namespace roost::cuda
