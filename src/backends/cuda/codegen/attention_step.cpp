#include <algorithm>

#include "backends/cuda/codegen/attention.h"
#include "backends/cuda/codegen/generators.h"
#include "backends/gpu/parts.h"

namespace roost::cuda {
namespace {

Kernel step_kernel(const Step& step, const Context& context, int warps, int split) {
  const Dims& query = step.inputs[0].shape;
  const Dims& value = step.inputs[2].shape;
  const std::int64_t rows = (group_of(query, value) * query[2]).hint();
  const std::int64_t largest = std::max(query[3].hint(), value[3].hint());
  const auto element = static_cast<std::int64_t>(size_of(step.dtype));
  KernelWriter writer(context);
  write_attention(writer, step, 1);
  write_row_address(writer, "key_row", *step.inputs[1].as_load(), step.dtype);
  write_row_address(writer, "value_row", *step.inputs[2].as_load(), step.dtype);
  writer.constant("kGroup", static_cast<int>(group_of(query, value).hint()));
  writer.constant("kQueries", static_cast<int>(query[2].hint()));
  writer.constant("kSplit", split);
  // As many chunks as the registers hold.
  const std::int64_t row_bytes = largest * element;
  writer.constant("kInFlight", row_bytes > 256 || (warps > 8 && row_bytes > 128) ? 1
                               : row_bytes > 128 || warps > 8                    ? 2
                                                                                 : 3);
  write_expression(writer, step.inputs[0], {"Query", kByHead, 8});
  std::int64_t staged = rows * query[3].hint();
  for (const int input : {1, 2}) {
    const std::string name = input == 1 ? "NewKeys" : "NewValues";
    const Step* append = append_to(step, input);
    const std::int64_t count = append != nullptr ? append->inputs[0].shape[2].hint() : 0;
    writer.constant("k" + name, static_cast<int>(count));
    write_expression(writer, append != nullptr ? append->inputs[0] : zeros_like(step.inputs[0]),
                     {name, kByHead, 8});
    staged += (count + 1) * largest;
  }
  writer.include(element == 4 ? "step_softmax_fma.cuh" : "step_softmax_mma.cuh");
  writer.include("attention_step.cuh");
  const std::int64_t elements = rows * value[3].hint();
  const std::int64_t bytes =
      element * staged + warps * (rows * 8 + elements * 4) + 16 * (elements + split) + 64;
  writer.line("static_assert(sizeof(Shared) <= {});", bytes);
  return std::move(writer).finish(
      "attention_step", fmt::format("attention step, {} warps in {} blocks", warps, split),
      {.blocks = value[0] * value[1] * split,
       .threads = warps * 32,
       .blocks_per_multiprocessor = 1,
       .cluster = split,
       .shared_bytes = static_cast<int>(bytes)},
      "attend(a);");
}

}  // namespace

std::vector<Kernel> attention_step_kernels(const Step& step, const Context& context) {
  const Dims& value = step.inputs[2].shape;
  const std::int64_t heads = (value[0] * value[1]).hint();
  int split = context.target.architecture >= 90 ? 8 : 1;
  while (split > 1 && heads * split > context.target.multiprocessors) split /= 2;
  // The split stays as it is: tuning sees one context length, and the kernel must serve all.
  std::vector<Kernel> kernels = {step_kernel(step, context, 8, split)};
  if (size_of(step.dtype) == 2) kernels.push_back(step_kernel(step, context, 12, split));
  return kernels;
}

bool has_few_queries(DType dtype, const Dims& query, const Dims& value) {
  const Dim rows = group_of(query, value) * query[2];
  if (!query[2].is_constant() || !rows.is_constant()) return false;
  if (size_of(dtype) == 2) return rows.hint() <= 16 && rows.hint() * value[3].hint() <= 1024;
  // With no tensor cores to spread them, each thread holds a part of every row's sums.
  return rows.hint() <= 8 && rows.hint() * value[3].hint() <= 512 &&
         std::max(query[3].hint(), value[3].hint()) <= 128;
}

bool is_attention_step(const Step& step) {
  if (!has_few_queries(step.dtype, step.inputs[0].shape, step.inputs[2].shape)) return false;
  return step.appends.empty() || appends_end_keys_and_values(step);
}

}  // namespace roost::cuda
