#include "backends/gpu/map_form.h"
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
  const MapForm form(step);
  const int unroll = unroll_for(form.size.hint() / form.lanes, context);

  ShaderWriter writer(context);
  writer.define("kUnroll", unroll);
  writer.varying_size("size", form.size);
  if (form.transposition) {
    writer.define("kTogether", form.vectors_together());
    writer.size("across", form.transposition->across);
    writer.size("width", floor_div(form.transposition->width, form.lanes));
    writer.include("transposing.glsl");
  } else {
    writer.line(kInOrder);
  }
  write_loop(writer, form.result, form.body());
  std::string statements = "  Body_map(0, quotient(size(), Body_lanes));\n";
  if (const std::optional<ExpressionForm> tail = form.tail()) {
    write_expression(writer, form.result, *tail);
    statements +=
        "  const Index at = size() - remainder(size(), Body_lanes) + thread;\n"
        "  if (block == 0 && at < size()) Tail_finish(Tail_load(at), at);\n";
  }
  writer.line("void run() {{\n{}}}", statements);
  return std::move(writer).finish(form.description(),
                                  {ceil_div(form.size, form.lanes * kUsualThreads * unroll)});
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
