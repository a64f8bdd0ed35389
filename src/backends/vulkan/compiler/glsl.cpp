#include "backends/vulkan/compiler/glsl.h"

#include <glslang/Public/ResourceLimits.h>
#include <glslang/Public/ShaderLang.h>
#include <glslang/SPIRV/GlslangToSpv.h>
#include <glslang/build_info.h>

#include <cstring>

#include "backends/gpu/exit_guard.h"
#include "backends/gpu/kernel_headers.h"
#include "tensor/fail.h"

namespace roost::vulkan {
namespace {

class EmbeddedFiles final : public glslang::TShader::Includer {
 public:
  IncludeResult* includeLocal(const char* name, const char* /*includer*/,
                              std::size_t /*depth*/) override {
    for (const gpu::KernelHeader& header : gpu::kernel_headers()) {
      if (std::strcmp(header.name, name) == 0) {
        return new IncludeResult(name, header.text, std::strlen(header.text), nullptr);
      }
    }
    return nullptr;
  }

  void releaseInclude(IncludeResult* result) override { delete result; }
};

}  // namespace

std::string compile_glsl(const std::string& source) {
  const gpu::ExitGuard guard;
  [[maybe_unused]] static const bool started = glslang::InitializeProcess();
  constexpr auto kRules = static_cast<EShMessages>(EShMsgSpvRules | EShMsgVulkanRules);
  constexpr int kVersion = 450;
  const char* text = source.c_str();
  glslang::TShader shader(EShLangCompute);
  shader.setStrings(&text, 1);
  shader.setEnvInput(glslang::EShSourceGlsl, EShLangCompute, glslang::EShClientVulkan, 100);
  shader.setEnvClient(glslang::EShClientVulkan, glslang::EShTargetVulkan_1_2);
  shader.setEnvTarget(glslang::EShTargetSpv, glslang::EShTargetSpv_1_5);
  EmbeddedFiles files;
  if (!shader.parse(GetDefaultResources(), kVersion, false, kRules, files)) {
    fail("internal error: a shader does not compile:\n{}\n{}", shader.getInfoLog(), source);
  }
  glslang::TProgram program;
  program.addShader(&shader);
  if (!program.link(kRules)) {
    fail("internal error: a shader does not link:\n{}\n{}", program.getInfoLog(), source);
  }
  // Every driver optimises for itself, so glslang's optimiser stays off.
  std::vector<unsigned> words;
  glslang::GlslangToSpv(*program.getIntermediate(EShLangCompute), words);
  return {reinterpret_cast<const char*>(words.data()), words.size() * sizeof(unsigned)};
}

std::string glslang_version() {
  return fmt::format("glslang {}.{}.{}", GLSLANG_VERSION_MAJOR, GLSLANG_VERSION_MINOR,
                     GLSLANG_VERSION_PATCH);
}

}  // namespace roost::vulkan
