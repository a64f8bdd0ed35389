#include "runtime/devices.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <charconv>
#include <cstdio>
#include <filesystem>

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/compiler/nvrtc.h"
#include "backends/vulkan/backend.h"
#include "backends/vulkan/devices.h"
#include "runtime/ops/copy_view.h"
#include "tensor/fail.h"

namespace roost {
namespace {

// A GPU is of no use without the compiler, so both are looked for at once.
Device cuda_device(int ordinal) {
  // With no compiler at all, this fails before it has taken memory on each GPU for a context.
  if (ordinal < cuda::gpu_count()) cuda::nvrtc();
  const std::shared_ptr<cuda::Gpu> gpu = cuda::open_gpu(ordinal);
  cuda::nvrtc(gpu->model().architecture);
  Device device(gpu);
  device.state().install(ops::copy_view);
  return device;
}

Device vulkan_device(int ordinal) {
  Device device(vulkan::open_device(ordinal));
  device.state().install(ops::copy_view);
  return device;
}

/// The first that opens, and the same one ever after. If none does, raises the first one's Error.
template <auto count, auto open>
Device first_device() {
  static std::atomic<int> chosen = -1;
  if (chosen >= 0) return open(chosen);
  std::optional<std::string> problem;
  for (int ordinal = 0; ordinal < std::max(count(), 1); ++ordinal) {
    try {
      Device device = open(ordinal);
      if (chosen.exchange(ordinal) < 0 && problem) {
        fmt::print(stderr, "roost: using {}, because the first GPU cannot be used: {}\n",
                   device.name(), *problem);
      }
      return device;
    } catch (const Error& error) {
      if (!problem) problem = error.what();
    }
  }
  fail("{}", problem.value_or(""));
}

/// One way to reach GPUs.
struct GpuApi {
  std::string_view name;
  int (*count)();
  Device (*open)(int ordinal);
  Device (*first)();
};
constexpr std::array<GpuApi, 2> kApis = {
    {{"cuda", cuda::gpu_count, cuda_device, first_device<cuda::gpu_count, cuda_device>},
     {"vulkan", vulkan::hardware_count, vulkan_device,
      first_device<vulkan::hardware_count, vulkan_device>}}};

// A software Vulkan device is slower than the CPU's own back end, so it is never chosen.
Device best_without_cuda() {
  try {
    if (vulkan::hardware_count() > 0) return first_device<vulkan::hardware_count, vulkan_device>();
  } catch (const Error&) {
    // Asking for the device by name gives the reason.
  }
  return host_device();
}

Device best_device() {
  try {
    return first_device<cuda::gpu_count, cuda_device>();
  } catch (const Error& error) {
    Device best = best_without_cuda();
    std::error_code ignored;
    if (std::filesystem::exists("/dev/nvidiactl", ignored)) {
      fmt::print(stderr, "roost: using {}, because the NVIDIA GPU cannot be used with CUDA: {}\n",
                 best.state().is_host() ? "the CPU" : best.name(), error.what());
    }
    return best;
  }
}

/// Of "cuda:1", say, in the api "cuda".
std::optional<int> ordinal_in(std::string_view api, std::string_view name) {
  if (!name.starts_with(api) || !name.substr(api.size()).starts_with(':')) return std::nullopt;
  int ordinal = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + api.size() + 1, end, ordinal);
  return error == std::errc() && stop == end && ordinal >= 0 ? std::optional(ordinal)
                                                             : std::nullopt;
}

}  // namespace

Device device(std::string_view name) {
  if (name == "cpu") return host_device();
  if (name == "auto") {
    static const auto* const best = new Device(best_device());
    return *best;
  }
  for (const GpuApi& api : kApis) {
    const std::optional<int> ordinal = ordinal_in(api.name, name);
    try {
      if (name == api.name) return api.first();
      if (ordinal) return api.open(*ordinal);
    } catch (const Error& error) {
      fail("device \"{}\" is not available: {}", name, error.what());
    }
  }
  fail(R"(unknown device "{}": use "auto", "cpu", "cuda", "cuda:N", "vulkan" or "vulkan:N")", name);
}

std::vector<Device> devices() {
  std::vector<Device> found;
  for (const GpuApi& api : kApis) {
    int count = 0;
    try {
      count = api.count();
    } catch (const Error&) {
      // Asking for a device by name gives the reason.
    }
    for (int ordinal = 0; ordinal < count; ++ordinal) {
      try {
        found.push_back(api.open(ordinal));
      } catch (const Error&) {
        // Likewise.
      }
    }
  }
  found.push_back(host_device());
  return found;
}

std::shared_ptr<Backend> backend_for(const Device& device, const ProgramOptions& options) {
  std::shared_ptr<Backend> host = cpu::make_backend(options.threads);
  if (device.state().is_host()) return host;
  const gpu::BackendOptions on_gpu = {.host = host,
                                      .tf32 = options.precision != Precision::exact,
                                      .is_model = options.is_model,
                                      .deterministic = options.deterministic,
                                      .kernel_choice = options.diagnostics.kernel_choice};
  auto* nvidia = dynamic_cast<cuda::Gpu*>(&device.state());
  return nvidia != nullptr ? cuda::make_backend(*nvidia, on_gpu)
                           : vulkan::make_backend(device.state(), on_gpu);
}

}  // namespace roost
