#pragma once

#include "backends/gpu/source_writer.h"
#include "backends/vulkan/codegen/shader.h"

namespace roost::vulkan {

struct LaunchShape {
  Dim blocks;
  int threads = kUsualThreads;
};

/// Collects the generated half of a shader: the constants, sizes and expressions that a file in
/// shaders/ asks for. They end by defining run(), which sees `thread` and `block`.
class ShaderWriter final : public SourceWriter {
 public:
  explicit ShaderWriter(const Context& context) : context_(context) {}

  /// A macro, so that the preprocessor can test it.
  template <class Text>
  void define(std::string_view name, const Text& value) {
    line("#define {} {}", name, value);
  }
  void flag(std::string_view name, bool value) { define(name, value ? 1 : 0); }
  /// These define name().
  void real(std::string_view name, double value);
  void size(std::string_view name, const Dim& value);
  /// Passed at launch even if known, so that one binary serves every batch size.
  void varying_size(std::string_view name, const Dim& value);
  void base(std::string_view name, int slot);

  /// Defines kRank and window_axis(i) for a channels-last input.
  void window(const Window& window, const Layout& input);
  /// Includes reductions.glsl, for states of this dtype.
  void reduction(Reduction reduction, DType dtype);
  /// Defines reduced(a, b) alone.
  void combination(Reduction reduction, DType dtype);
  /// Includes matrices.glsl, with this much shared memory.
  void matrices(int pieces);

  std::string wide_text(const Dim& dim) override;
  /// GLSL for a slot's address.
  std::string address(int slot);
  void require(std::string_view extension) { extensions_.emplace_back(extension); }

  Shader finish(std::string description, const LaunchShape& launch) &&;

 private:
  std::string argument(const Dim& dim);
  std::string preamble() const;

  const Context& context_;
  Shader shader_;
  std::vector<std::string> extensions_;
};

}  // namespace roost::vulkan
