#include "backends/cuda/compiler/nvrtc.h"

#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>

#include "backends/cuda/device/driver.h"
#include "backends/gpu/exit_guard.h"
#include "backends/gpu/kernel_headers.h"
#include "tensor/fail.h"

namespace roost::cuda {
namespace {

namespace fs = std::filesystem;

constexpr int kNewestMajor = 13;
constexpr int kOldestMajor = 12;

// The few calls that are needed, so that building needs no nvrtc.h. Each returns 0 on success.
using Handle = void*;
using Version = int(int*, int*);
using GetInts = int(int*);
using Create = int(Handle*, const char*, const char*, int, const char* const*, const char* const*);
using Compile = int(Handle, int, const char* const*);
using GetSize = int(Handle, std::size_t*);
using GetBytes = int(Handle, char*);
using Destroy = int(Handle*);

template <class Function>
Function* find(void* library, const char* name) {
  void* symbol = dlsym(library, name);
  if (symbol == nullptr) fail("NVRTC lacks {}", name);
  return reinterpret_cast<Function*>(symbol);
}

struct Search {
  std::mutex mutex;
  std::vector<fs::path> folders;
  std::map<int, Nvrtc> by_major;
};

Search& search() {
  static auto* const state = new Search;
  return *state;
}

void* open_in(const fs::path& folder, int major) {
  // NVRTC opens its builtins by bare name, which finds them only if they are loaded already.
  const std::string builtins = fmt::format("libnvrtc-builtins.so.{}.", major);
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    if (entry.path().filename().string().starts_with(builtins)) {
      dlopen(entry.path().c_str(), RTLD_NOW | RTLD_LOCAL);
    }
  }
  return dlopen((folder / fmt::format("libnvrtc.so.{}", major)).c_str(), RTLD_NOW | RTLD_LOCAL);
}

void* open_major(int major, const std::vector<fs::path>& folders) {
  for (const fs::path& folder : folders) {
    for (const std::string& wheel : {fmt::format("cu{}", major), std::string("cuda_nvrtc")}) {
      if (void* library = open_in(folder / "nvidia" / wheel / "lib", major)) return library;
    }
  }
  if (void* library = open_in({}, major)) return library;
  return open_in("/usr/local/cuda/lib64", major);
}

// A cubin loads only on a driver of its compiler's major version, or a later one.
int newest_usable_major() {
  try {
    return std::min(driver().version / 1000, kNewestMajor);
  } catch (const Error&) {
    return kNewestMajor;  // Compiling for a GPU that is not here.
  }
}

}  // namespace

void add_library_folder(fs::path folder) {
  const std::lock_guard lock(search().mutex);
  search().folders.push_back(std::move(folder));
}

Nvrtc::Nvrtc(void* library) : library_(library) {
  int major = 0;
  int minor = 0;
  if (find<Version>(library, "nvrtcVersion")(&major, &minor) != 0) fail("nvrtcVersion failed");
  version_ = major * 1000 + minor * 10;
  int count = 0;
  find<GetInts>(library, "nvrtcGetNumSupportedArchs")(&count);
  architectures_.resize(count);
  if (count == 0 || find<GetInts>(library, "nvrtcGetSupportedArchs")(architectures_.data()) != 0) {
    fail("NVRTC does not say which GPUs it knows");
  }
}

std::string Nvrtc::compile(const std::string& source,
                           const std::vector<std::string>& options) const {
  const gpu::ExitGuard guard;
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const gpu::KernelHeader& header : gpu::kernel_headers()) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  Handle program = nullptr;
  if (find<Create>(library_, "nvrtcCreateProgram")(&program, source.c_str(), "kernel.cu",
                                                   static_cast<int>(names.size()), texts.data(),
                                                   names.data()) != 0) {
    fail("nvrtcCreateProgram failed");
  }
  const std::unique_ptr<Handle, Destroy*> owner(&program,
                                                find<Destroy>(library_, "nvrtcDestroyProgram"));
  const auto fetch = [&](const char* get_size, const char* get_bytes) {
    std::size_t size = 0;
    if (find<GetSize>(library_, get_size)(program, &size) != 0) fail("{} failed", get_size);
    std::string bytes(size, '\0');
    if (find<GetBytes>(library_, get_bytes)(program, bytes.data()) != 0) {
      fail("{} failed", get_bytes);
    }
    return bytes;
  };

  std::vector<const char*> arguments(options.size());
  std::transform(options.begin(), options.end(), arguments.begin(),
                 [](const std::string& option) { return option.c_str(); });
  if (find<Compile>(library_, "nvrtcCompileProgram")(program, static_cast<int>(arguments.size()),
                                                     arguments.data()) != 0) {
    fail("NVRTC could not compile a kernel:\n{}\n{}",
         fetch("nvrtcGetProgramLogSize", "nvrtcGetProgramLog").c_str(), source);
  }
  return fetch("nvrtcGetCUBINSize", "nvrtcGetCUBIN");
}

const Nvrtc& nvrtc(std::optional<int> architecture) {
  Search& state = search();
  const std::lock_guard lock(state.mutex);
  int wanted = newest_usable_major();
  const Nvrtc* unfit = nullptr;
  for (int major = wanted; major >= kOldestMajor; --major) {
    if (!state.by_major.contains(major)) {
      void* library = open_major(major, state.folders);
      if (library == nullptr) continue;
      state.by_major.emplace(major, library);
    }
    const Nvrtc& found = state.by_major.at(major);
    const std::vector<int>& known = found.architectures();
    if (!architecture || std::binary_search(known.begin(), known.end(), *architecture)) {
      return found;
    }
    if (*architecture < known.front()) wanted = major - 1;
    unfit = &found;
  }
  const std::string_view package =
      wanted >= kNewestMajor ? "'nvidia-cuda-nvrtc==13.*'" : "nvidia-cuda-nvrtc-cu12";
  if (unfit == nullptr) {
    fail("NVRTC, which compiles the kernels, was not found; get it with: pip install {}", package);
  }
  fail("NVRTC {}.{} cannot compile for this GPU, which is sm_{}{}", unfit->version() / 1000,
       unfit->version() % 1000 / 10, architecture.value_or(0),
       wanted < kOldestMajor ? "" : fmt::format("; try: pip install --upgrade {}", package));
}

}  // namespace roost::cuda
