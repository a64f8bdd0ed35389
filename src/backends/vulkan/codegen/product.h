// The two ways to multiply, in the terms of shaders/product.glsl.
#pragma once

#include "backends/gpu/product_form.h"
#include "backends/vulkan/codegen/generators.h"
#include "backends/vulkan/codegen/shader_writer.h"

namespace roost::vulkan {

struct TileSize {
  int rows = 0;
  int columns = 0;
  int depth = 0;
};

Dim tile_count(const ProductForm& form, const TileSize& tile);

/// Includes product.glsl with all that it needs; a thread's results come in runs of `run`.
void write_product(ShaderWriter& writer, const Step& step, const ProductForm& form,
                   const TileSize& tile, int run);

/// Whether A can be read in aligned pieces of 16 bytes along the depth.
bool has_aligned_left(const ProductForm& form, DType dtype);

Candidates register_products(const Step& step, const Context& context);
/// None unless the device has cooperative matrices, and both operands suit them.
Candidates matrix_products(const Step& step, const Context& context);

}  // namespace roost::vulkan
