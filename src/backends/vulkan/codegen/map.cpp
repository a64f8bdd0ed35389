#include "backends/gpu/parts.h"
#include "backends/vulkan/codegen/expression_writer.h"
#include "backends/vulkan/codegen/generators.h"

namespace roost::vulkan {
namespace {

constexpr std::string_view kInOrder = "Index place(Index vector) {{ return vector; }}";

// Two vectors for each thread, once there is work enough to fill the largest GPU many times.
int unroll_for(std::int64_t vectors, const Context& context) {
  constexpr int kManyCores = 64;
  return context.target.cores >= kManyCores && vectors >= context.target.cores * 8192 ? 2 : 1;
}

void write_loop(ShaderWriter& writer, const Expression& expression, const ExpressionForm& form) {
  write_expression(writer, expression, form);
  writer.define("BODY(name)", form.name + "_##name");
  writer.include("map.glsl");
}

}  // namespace

Shader map_shader(const Step& step, const Context& context) {
  const Expression result = as_bits(step.result);
  const Dim size = product(result.shape);
  const Access destination{step.output, Layout::dense(result.shape)};
  const std::optional<Transposition> transposition = find_transposition(result);
  int lanes = preferred_lanes(result, result.dtype());
  if (transposition) lanes = lanes_dividing(transposition->width, lanes);
  const int unroll = unroll_for(size.hint() / lanes, context);

  ShaderWriter writer(context);
  writer.define("kUnroll", unroll);
  writer.varying_size("size", size);
  if (transposition) {
    const int together = lanes_dividing(transposition->width, 2 * full_lanes(result.dtype()));
    writer.define("kTogether", std::max(together / lanes, 1));
    writer.size("across", transposition->across);
    writer.size("width", floor_div(transposition->width, lanes));
    writer.include("transposing.glsl");
  } else {
    writer.line(kInOrder);
  }
  write_loop(writer, result, {"Body", all_axes(result), lanes, destination});
  std::string tail;
  if (!size.always_multiple_of(lanes)) {
    write_expression(writer, result, {"Tail", all_axes(result), 1, destination});
    tail =
        "  const Index at = size() - remainder(size(), Body_lanes) + thread;\n"
        "  if (block == 0 && at < size()) Tail_finish(Tail_load(at), at);\n";
  }
  writer.line("void run() {{\n  Body_map(0, quotient(size(), Body_lanes));\n{}}}", tail);
  return std::move(writer).finish(
      fmt::format("{}map, {} lanes", transposition ? "transposing " : "", lanes),
      {ceil_div(size, lanes * kUsualThreads * unroll)});
}

// Each part has a range of workgroups, which copies it into its slice of the result.
Shader concat_shader(const Step& step, const Context& context) {
  ShaderWriter writer(context);
  writer.define("kUnroll", 1);
  writer.line(kInOrder);
  std::string statements;
  Dim blocks;
  for (const Part& part : parts_of(step)) {
    const std::string& name = part.form.name;
    const Dim vectors = floor_div(product(part.expression.shape), part.form.lanes);
    write_loop(writer, part.expression, part.form);
    writer.varying_size(name + "_vectors", vectors);
    writer.varying_size(name + "_first", blocks);
    statements += fmt::format("  {0}_map({0}_first(), {0}_vectors());\n", name);
    blocks = blocks + ceil_div(vectors, kUsualThreads);
  }
  writer.line("void run() {{\n{}}}", statements);
  return std::move(writer).finish("concat", {blocks});
}

}  // namespace roost::vulkan
