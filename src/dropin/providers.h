// Execution providers are onnxruntime's way to name a device.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "roost/session.h"

namespace roost::dropin {

inline constexpr const char* kCpu = "CPUExecutionProvider";
inline constexpr const char* kCuda = "CUDAExecutionProvider";
inline constexpr const char* kTensorRt = "TensorrtExecutionProvider";
inline constexpr const char* kVulkan = "VulkanExecutionProvider";

using Entries = std::map<std::string, std::string, std::less<>>;

/// Whether an option is set to anything but 0 or false.
bool is_on(const Entries& entries, std::string_view key, bool by_default);

struct Provider {
  std::string name;
  Entries options;
};

/// "exact", "tf32" or "float16".
std::string_view precision_name(Precision precision);
std::optional<Precision> precision_named(std::string_view name);

/// What is chosen for the sessions that other people's code makes, whatever their providers. At
/// first it is what `roost exec` put in the environment.
struct Overrides {
  std::optional<std::string> device;
  std::optional<Precision> precision;
};
Overrides overrides();
void set_overrides(Overrides chosen);

/// One for each kind of device.
std::vector<std::string> all_providers();

/// Those of the best device and of the CPU. It goes by what is installed and starts no driver, so
/// a worker that is forked later can use the GPU.
std::vector<std::string> available_providers();

/// Where a session runs.
struct Placement {
  Device device;
  Precision precision = Precision::exact;
  /// Where the caller says that it works on bound memory.
  std::optional<Stream> stream;
  /// The device's provider, with the options that are in force.
  Provider provider;
  /// Why each provider before it could not be had.
  std::vector<std::string> passed_over;
};

/// The first of the providers that can be had, or else the CPU. With none, the best device.
Placement place(const std::vector<Provider>& providers);

}  // namespace roost::dropin
