#include "backends/cuda/codegen/expression_writer.h"
#include "backends/cuda/codegen/generators.h"
#include "backends/gpu/map_form.h"
#include "backends/gpu/parts.h"

namespace roost::cuda {
namespace {

constexpr int kThreads = 256;

// Several vectors for each thread, once there is work enough to fill the GPU many times.
int unroll_for(std::int64_t vectors, const Context& context) {
  const std::int64_t resident = std::int64_t{context.target.multiprocessors} * 2048;
  return vectors >= 8 * resident ? 4 : vectors >= 2 * resident ? 2 : 1;
}

}  // namespace

Kernel map_kernel(const Step& step, const Context& context) {
  const MapForm form(step);
  const int unroll = unroll_for(form.size.hint() / form.lanes, context);

  KernelWriter writer(context);
  writer.constant("kUnroll", unroll);
  writer.varying_size("size", form.size);
  write_expression(writer, form.result, form.body());
  std::string statements = "wait_for_inputs();\n  ";
  if (form.transposition) {
    writer.size("across", form.transposition->across);
    writer.size("width", form.transposition->width);
    statements += fmt::format("map_transposing<Body, {}>(a, size(a), across(a), width(a));",
                              form.vectors_together());
  } else {
    statements += "map_in_order<Body>(a, blockIdx.x, size(a));";
  }
  if (const std::optional<ExpressionForm> tail = form.tail()) {
    write_expression(writer, form.result, *tail);
    statements += "\n  map_tail<Body, Tail>(a, size(a));";
  }
  writer.include("map.cuh");
  return std::move(writer).finish(
      "map", form.description(),
      {.blocks = ceil_div(form.size, form.lanes * kThreads * unroll), .threads = kThreads},
      statements);
}

// Each part has a range of blocks, which copies it into its slice of the result.
Kernel concat_kernel(const Step& step, const Context& context) {
  const int unroll =
      unroll_for(product(step.inputs[0].shape).hint() / full_lanes(step.dtype), context);
  KernelWriter writer(context);
  writer.constant("kUnroll", unroll);
  std::string statements = "wait_for_inputs();\n  const Index block = blockIdx.x;";
  const std::vector<Part> parts = parts_of(step);
  Dim blocks;
  for (std::size_t i = 0; i < parts.size(); ++i) {
    write_expression(writer, parts[i].expression, parts[i].form);
    const int lanes = parts[i].form.lanes;
    const Dim size = product(parts[i].expression.shape);
    writer.varying_size(fmt::format("size{}", i), size);
    writer.varying_size(fmt::format("first{}", i), blocks);
    blocks = blocks + ceil_div(size, lanes * kThreads * unroll);
    statements += fmt::format(
        "\n  if (block >= first{0}(a)) map_in_order<Part{0}>(a, block - first{0}(a), size{0}(a));",
        i);
  }
  writer.include("map.cuh");
  return std::move(writer).finish("concat", "concat", {.blocks = blocks, .threads = kThreads},
                                  statements);
}

}  // namespace roost::cuda
