// A static glslang refers to SPIRV-Tools, for passes that Roost never turns on. Defining its four
// entry points here keeps 4 MB of that out of the library. They differ between versions, so this
// is done for Debian 12's alone, and any other links as it is.
#include <glslang/build_info.h>

#if GLSLANG_VERSION_MAJOR == 12 && GLSLANG_VERSION_MINOR == 0

#include <iosfwd>
#include <vector>

namespace spv {
class SpvBuildLogger;
}

#pragma GCC visibility push(hidden)
namespace glslang {

class TIntermediate;
struct SpvOptions;
using Words = std::vector<unsigned>;

void SpirvToolsDisassemble(std::ostream&, const Words&) {}
void SpirvToolsValidate(const TIntermediate&, Words&, spv::SpvBuildLogger*, bool) {}
void SpirvToolsTransform(const TIntermediate&, Words&, spv::SpvBuildLogger*, const SpvOptions*) {}
void SpirvToolsStripDebugInfo(const TIntermediate&, Words&, spv::SpvBuildLogger*) {}

}  // namespace glslang
#pragma GCC visibility pop

#endif
