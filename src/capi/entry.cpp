#include "capi/entry.h"

#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <sstream>

#include "backends/cuda/compiler/nvrtc.h"
#include "capi/table.h"

namespace roost::capi {
namespace {

/// NVRTC lies among Python's packages: those that `roost exec` names, or those around this file,
/// which a wheel puts in roost/lib.
void add_package_folders() noexcept try {
  const char* named = std::getenv("_ROOST_PACKAGES");
  std::istringstream folders(named != nullptr ? named : "");
  for (std::string folder; std::getline(folders, folder, ':');) cuda::add_library_folder(folder);
  if (Dl_info file; dladdr(reinterpret_cast<void*>(&add_package_folders), &file) != 0) {
    cuda::add_library_folder(std::filesystem::path(file.dli_fname).parent_path() / "../..");
  }
} catch (const std::bad_alloc&) {
  // Opening a GPU will say what is missing.
}

const void* get_api(std::uint32_t version) {
  if (version >= 1 && version <= kApiVersion) return table();
  std::fprintf(stderr,
               "roost: version %u of onnxruntime's API is asked for, but Roost has 1 to %u\n",
               version, kApiVersion);
  return nullptr;
}

const char* version() { return kVersion; }

void append(void* options, std::string_view name, int device_id) {
  check_given({options == nullptr});
  static_cast<SessionOptions*>(options)->options.providers.push_back(
      {std::string(name), {{"device_id", std::to_string(device_id)}}});
}

void* append_provider(void* options, const char* name, int device_id) {
  return Checked<append>::call<"OrtSessionOptionsAppendExecutionProvider">(options, name,
                                                                           device_id);
}

}  // namespace
}  // namespace roost::capi

const roost::capi::Entry* roost_capi_entry() {
  using namespace roost::capi;
  static constexpr Entry kEntry = {get_api, version, append_provider};
  add_package_folders();
  return &kEntry;
}
