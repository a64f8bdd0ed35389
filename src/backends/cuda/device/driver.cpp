#include "backends/cuda/device/driver.h"

#include <dlfcn.h>

#include <cstdlib>
#include <string>

#include "backends/cuda/inventory.h"
#include "backends/gpu/load_once.h"
#include "tensor/fail.h"

// Two steps, so that cuda.h's redirection to a versioned symbol happens before the quoting.
#define ROOST_QUOTE(name) #name
#define ROOST_SYMBOL(name) ROOST_QUOTE(name)

namespace roost::cuda {
namespace {

constexpr int kOldestVersion = 12000;

template <class Function>
bool find(void* library, const char* symbol, Function*& function) {
  function = reinterpret_cast<Function*>(dlsym(library, symbol));
  return function != nullptr;
}

template <class Function>
void require(void* library, const char* symbol, Function*& function) {
  if (!find(library, symbol, function)) fail("the NVIDIA driver has no function {}", symbol);
}

std::string describe(const Driver& driver, CUresult result) {
  const char* name = nullptr;
  const char* meaning = nullptr;
  if (driver.cuGetErrorName(result, &name) != CUDA_SUCCESS ||
      driver.cuGetErrorString(result, &meaning) != CUDA_SUCCESS) {
    return fmt::format("error {}", static_cast<int>(result));
  }
  return fmt::format("{} ({})", meaning, name);
}

int version_of(void* library) {
  decltype(&::cuDriverGetVersion) get_version = nullptr;
  require(library, "cuDriverGetVersion", get_version);
  int version = 0;
  if (get_version(&version) != CUDA_SUCCESS) fail("the NVIDIA driver does not give its version");
  return version;
}

// This starts nothing.
Driver load() {
  // It is never closed: other libraries share it, and its threads outlive us.
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) fail("there is no NVIDIA driver: {}", dlerror());

  Driver driver{.version = version_of(library)};
  if (driver.version < kOldestVersion) {
    fail("the NVIDIA driver is for CUDA {}.{}, but 12.0 or later is needed", driver.version / 1000,
         driver.version % 1000 / 10);
  }
#define ROOST_REQUIRE(name) require(library, ROOST_SYMBOL(name), driver.name);
#define ROOST_FIND(name) find(library, ROOST_SYMBOL(name), driver.name);
  ROOST_CUDA_FUNCTIONS(ROOST_REQUIRE)
  ROOST_OPTIONAL_CUDA_FUNCTIONS(ROOST_FIND)
  require(library, "cuEventElapsedTime", driver.cuEventElapsedTime);
  return driver;
}

Driver start() {
  const Driver& driver = gpu::load_once<load>();
  if (const CUresult result = driver.cuInit(0); result != CUDA_SUCCESS) {
    fail("the NVIDIA driver did not start: {}", describe(driver, result));
  }
  return driver;
}

}  // namespace

const Driver& driver() { return gpu::load_once<start>(); }

bool seems_available() {
  // The driver's list of visible GPUs ends at the first entry that names none.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  if (visible != nullptr && (*visible == '\0' || *visible == '-')) return false;
  try {
    gpu::load_once<load>();
    return true;
  } catch (const Error&) {
    return false;
  }
}

void check(CUresult result, std::string_view call) {
  if (result != CUDA_SUCCESS) fail("{} failed: {}", call, describe(driver(), result));
}

}  // namespace roost::cuda
