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

// Each head of the tensor serves `repeats` of those that `head` counts.
void write_row_address(KernelWriter& writer, std::string_view name, const Access& access,
                       DType dtype, const Dim& repeats = 1) {
  Layout heads = access.layout.axes(0, 2);
  heads.shape.push_back(repeats);
  heads.strides.emplace_back(0);
  const std::string base = writer.address({access.slot}, dtype);
  const std::string start = writer.text(access.layout.offset);
  const std::string head = writer.walk(heads, "head");
  writer.line(
      "INLINE Element* {}(const Args& a, Index head, Index at) {{\n"
      "  return {} + ({} + {} + at * {});\n}}",
      name, base, start, head, writer.text(access.layout.strides[2]));
}

const AxisGroups kByHead = {{0, 2}, {2, 3}, {3, 4}};

Dim group_of(const Dims& query, const Dims& value) { return floor_div(query[1], value[1]); }

// What both kernels need.
void write_common(KernelWriter& writer, const Step& step, const Dim& key_repeats, int bias_lanes) {
  const Attention& attention = std::get<Attention>(step.op);
  const Dims& value = step.inputs[2].shape;
  const bool has_bias = step.inputs.size() > 3;
  writer.line("using Element = {};", stored_type(step.dtype));
  writer.line("constexpr float kScale = {:a};", static_cast<float>(attention.scale));
  writer.flag("kZeroMaskedRows", attention.zero_masked_rows);
  writer.flag("kHasBias", has_bias);
  writer.constant("kDepth", static_cast<int>(step.inputs[0].shape[3].hint()));
  writer.constant("kWidth", static_cast<int>(value[3].hint()));
  writer.size("keys", value[2]);
  write_row_address(writer, "key_row", *step.inputs[1].as_load(), step.dtype, key_repeats);
  write_row_address(writer, "value_row", *step.inputs[2].as_load(), step.dtype, key_repeats);
  const std::vector<int> heads_first = {0, 2, 1, 3};
  write_row_address(writer, "result_row",
                    {step.output, Layout::dense(step.shape).permuted(heads_first)}, step.dtype);
  write_expression(writer, has_bias ? step.inputs[3] : zeros_like(step.inputs[0]),
                   {"Bias", kByHead, bias_lanes});
}

// The Append that fills this input, if the step has taken it over.
const Step* append_to(const Step& step, int input) {
  const auto found = std::find_if(
      step.appends.begin(), step.appends.end(),
      [&](const Step& append) { return append.output == step.inputs[input].as_load()->slot; });
  return found == step.appends.end() ? nullptr : &*found;
}

Kernel step_kernel(const Step& step, const Context& context, int warps, int split) {
  const Dims& query = step.inputs[0].shape;
  const Dims& value = step.inputs[2].shape;
  const std::int64_t rows = (group_of(query, value) * query[2]).hint();
  const std::int64_t largest = std::max(query[3].hint(), value[3].hint());
  KernelWriter writer(context);
  write_common(writer, step, 1, 1);
  writer.constant("kGroup", static_cast<int>(group_of(query, value).hint()));
  writer.constant("kQueries", static_cast<int>(query[2].hint()));
  writer.constant("kSplit", split);
  writer.constant("kInFlight", largest > 128 || (warps > 8 && largest > 64) ? 1
                               : largest > 64 || warps > 8                  ? 2
                                                                            : 3);
  write_expression(writer, step.inputs[0], {"Query", kByHead, 8});
  std::int64_t halves = rows * query[3].hint();
  for (const int input : {1, 2}) {
    const std::string name = input == 1 ? "NewKeys" : "NewValues";
    const Step* append = append_to(step, input);
    const std::int64_t count = append != nullptr ? append->inputs[0].shape[2].hint() : 0;
    writer.constant("k" + name, static_cast<int>(count));
    write_expression(writer, append != nullptr ? append->inputs[0] : zeros_like(step.inputs[0]),
                     {name, kByHead, 8});
    halves += (count + 1) * largest;
  }
  writer.include("attention_step.cuh");
  const std::int64_t elements = rows * value[3].hint();
  const std::int64_t bytes =
      2 * halves + warps * (rows * 8 + elements * 4) + 16 * (elements + split) + 64;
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

std::vector<Kernel> step_kernels(const Step& step, const Context& context) {
  const Dims& value = step.inputs[2].shape;
  const std::int64_t heads = (value[0] * value[1]).hint();
  int split = context.target.architecture >= 90 ? 8 : 1;
  while (split > 1 && heads * split > context.target.multiprocessors) split /= 2;
  // The split stays as it is: tuning sees one context length, and the kernel must serve all.
  return {step_kernel(step, context, 8, split), step_kernel(step, context, 12, split)};
}

Kernel attention_kernel(const Step& step, const Context& context, const AttentionPlan& plan) {
  const Dims& query = step.inputs[0].shape;
  const Dims& value = step.inputs[2].shape;
  const Dim heads = query[0] * query[1];
  KernelWriter writer(context);
  write_common(writer, step, group_of(query, value), lanes_dividing(value[2], 2));
  writer.constant("kKeys", plan.keys);
  writer.constant("kBlocks", plan.blocks);
  writer.size("queries", query[2]);
  write_row_address(writer, "query_row", *step.inputs[0].as_load(), step.dtype);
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

bool has_few_queries(const Dims& query, const Dims& value) {
  const Dim rows = group_of(query, value) * query[2];
  return query[2].is_constant() && rows.is_constant() && rows.hint() <= 16 &&
         rows.hint() * value[3].hint() <= 1024;
}

bool is_attention_step(const Step& step) {
  if (!has_few_queries(step.inputs[0].shape, step.inputs[2].shape)) return false;
  if (step.appends.empty()) return true;
  if (step.inputs[1].as_load()->slot == step.inputs[2].as_load()->slot) return false;
  std::size_t fitting = 0;
  for (const int input : {1, 2}) {
    const Step* append = append_to(step, input);
    if (append == nullptr || append->shape.size() != 4) continue;
    const Dims& part = append->inputs[0].shape;
    Layout filled = Layout::dense(append->shape);
    filled.shape[2] = std::get<Append>(append->op).position + part[2];
    if (std::get<Append>(append->op).axis == 2 && part[2] == step.inputs[0].shape[2] &&
        filled == step.inputs[input].as_load()->layout) {
      ++fitting;
    }
  }
  // Nothing else in the kernel may read what it is about to write.
  Step others = step;
  others.inputs.erase(others.inputs.begin() + 1, others.inputs.begin() + 3);
  const std::vector<int> read = others.slots_read();
  return fitting == step.appends.size() &&
         std::none_of(step.appends.begin(), step.appends.end(), [&](const Step& append) {
           return std::find(read.begin(), read.end(), append.output) != read.end();
         });
}

std::vector<Kernel> attention_kernels(const Step& step, const Context& context) {
  if (is_attention_step(step)) return step_kernels(step, context);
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
