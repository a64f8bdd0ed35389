#pragma once

#include "backends/gpu/codegen/expression_code.h"

namespace roost::vulkan {

// This back end is built on the shared layer, and uses its words as its own.
using namespace roost::gpu;

/// Writes GLSL for the templates in shaders/, whose run() sees `thread` and `block`. A shader's
/// arguments are 64-bit words: the addresses, then the dims.
class ShaderWriter final : public KernelWriter {
 public:
  using KernelWriter::KernelWriter;

  void include(std::string_view name) override { line("#include \"{}.glsl\"", name); }
  void function(std::string_view result, std::string_view name, std::string_view parameters,
                std::string_view statements) override;
  void pointer(std::string_view name, const Pointer& pointer, DType dtype) override;
  /// GLSL has no such types, so it defines Word, kElementBytes and the ELEMENT_ macros.
  void element(DType dtype) override;
  void reduction(Reduction reduction, DType dtype) override;
  /// For an expression called E, defines these. `at` is one index for each group of axes, the lanes
  /// run along the last, and `anchor` is there only if the expression has one.
  ///   E_lanes, E_Type, E_Anchor
  ///   E_Loaded E_load(at...)                   starts every read
  ///   E_compute(loaded, anchor, values, at...)
  ///   E_evaluate(values, at...)                both, if there is no anchor
  ///   E_store(values, at...)                   if it has a destination, and then also
  ///   E_finish(loaded, anchor, at...)          which computes and stores
  void expression(const Expression& expression, const ExpressionForm& form) override;
  std::string argument(const Dim& dim) override;
  std::string wide_text(const Dim& dim) override;
  std::string literal(DType dtype, const Scalar& value) const override;
  Kernel finish(std::string name, std::string description, const LaunchShape& launch) override;

  /// Includes matrices.glsl, with this much shared memory.
  void matrices(int pieces);
  /// GLSL for a slot's address.
  std::string address(int slot);

 private:
  std::string preamble() const;

  std::vector<std::string> extensions_;
};

/// The threads that multiply one tile together.
inline int matrix_threads(const Target& target) {
  return target.spirv.matrices == Matrices::emulated ? 32 : target.warp;
}

}  // namespace roost::vulkan
