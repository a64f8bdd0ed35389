#include "backends/vulkan/codegen/product.h"

#include "backends/vulkan/codegen/expression_writer.h"

namespace roost::vulkan {

bool uses_matrices(DType dtype, const Target& target) {
  return dtype == DType::float16 && target.matrices != Matrices::none;
}

Dim tile_count(const ProductForm& form, const TileSize& tile) {
  return form.batches * ceil_div(form.rows, tile.rows) * ceil_div(form.columns, tile.columns);
}

bool has_aligned_left(const ProductForm& form, DType dtype) {
  return has_aligned_lines(joined(form.left_batch, form.left), dtype) &&
         form.left.offset.always_multiple_of(full_lanes(dtype));
}

void write_product(ShaderWriter& writer, const Step& step, const ProductForm& form,
                   const TileSize& tile, int run) {
  writer.define("kTileRows", tile.rows);
  writer.define("kTileColumns", tile.columns);
  writer.define("kTileDepth", tile.depth);
  writer.flag("kGrouped", form.grouped);
  writer.window(form.window, form.left);
  writer.varying_size("rows", form.rows);
  writer.size("columns", form.columns);
  writer.size("channels", form.channels);
  writer.size("depth", form.depth);
  writer.size("channel_step", form.left.strides.back());
  writer.line("Index left_start(Index batch, Index image) {{ return {} + {} + image * {}; }}",
              writer.text(form.left.offset), writer.walk(form.left_batch, "batch"),
              writer.text(form.left.strides.front()));
  write_result(writer, step, lanes_dividing(form.columns, run));
  writer.include("product.glsl");
}

Candidates product_shaders(const Step& step, const Context& context) {
  Candidates candidates = matrix_products(step, context);
  return candidates.empty() ? register_products(step, context) : candidates;
}

}  // namespace roost::vulkan
