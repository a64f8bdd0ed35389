// Entry points for Roost's own tests.
#pragma once

#include <string>
#include <vector>

#include "roost/language_model.h"
#include "roost/session.h"
#include "runtime/program.h"

namespace roost::testing {

/// Another Session on the same model, device and options.
Session with_diagnostics(const Session& session, const Diagnostics& diagnostics);

/// Plans the feed for a CUDA architecture such as "sm_80" or "sm_90a" and compiles its kernels,
/// with no GPU. Returns the description of each step's kernel.
std::vector<std::string> compile_for_cuda(const Session& session, const Feed& feed,
                                          const std::string& architecture);
/// The same for the steps of a language model.
std::vector<std::string> compile_for_cuda(const LanguageModel& model,
                                          const std::string& architecture);

}  // namespace roost::testing
