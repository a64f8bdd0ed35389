#include "runtime/devices.h"

#include <charconv>
#include <cstdio>
#include <filesystem>

#include "backends/cpu/backend.h"
#include "backends/cuda/backend.h"
#include "backends/cuda/compiler/nvrtc.h"
#include "runtime/ops/copy_view.h"
#include "tensor/fail.h"

namespace roost {
namespace {

// A GPU is of no use without the compiler, so both are looked for at once.
Device cuda_device(int ordinal) {
  Device device(cuda::open_gpu(ordinal));
  cuda::nvrtc();
  device.state().install(ops::copy_view);
  return device;
}

Device best_device() {
  try {
    return cuda_device(0);
  } catch (const Error& error) {
    std::error_code ignored;
    if (std::filesystem::exists("/dev/nvidiactl", ignored)) {
      fmt::print(stderr, "roost: using the CPU, because the NVIDIA GPU cannot be used: {}\n",
                 error.what());
    }
    return host_device();
  }
}

std::optional<int> cuda_ordinal(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:";
  if (name == "cuda") return 0;
  if (!name.starts_with(kPrefix)) return std::nullopt;
  int ordinal = 0;
  const char* end = name.data() + name.size();
  const auto [stop, error] = std::from_chars(name.data() + kPrefix.size(), end, ordinal);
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
  const std::optional<int> ordinal = cuda_ordinal(name);
  if (!ordinal) fail(R"(unknown device "{}": use "auto", "cpu", "cuda" or "cuda:N")", name);
  try {
    return cuda_device(*ordinal);
  } catch (const Error& error) {
    fail("device \"{}\" is not available: {}", name, error.what());
  }
}

std::vector<Device> devices() {
  std::vector<Device> found;
  try {
    for (int ordinal = 0; ordinal < cuda::gpu_count(); ++ordinal) {
      found.push_back(cuda_device(ordinal));
    }
  } catch (const Error&) {
    // Asking for the device by name gives the reason.
  }
  found.push_back(host_device());
  return found;
}

std::shared_ptr<Backend> backend_for(const Device& device, const ProgramOptions& options) {
  if (auto* gpu = dynamic_cast<cuda::Gpu*>(&device.state())) {
    return cuda::make_backend(*gpu, {.tf32 = options.precision != Precision::exact,
                                     .is_model = options.is_model,
                                     .kernel_choice = options.diagnostics.kernel_choice});
  }
  return cpu::make_backend(options.threads);
}

}  // namespace roost
