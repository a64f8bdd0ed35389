#include "dropin/providers.h"

#include <strings.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <mutex>

#include "backends/cuda/inventory.h"
#include "backends/vulkan/devices.h"
#include "dropin/errors.h"

namespace roost::dropin {
namespace {

struct Kind {
  std::string_view provider;
  std::string_view device;
};
/// A device is reported as the first provider that it has here.
constexpr std::array<Kind, 5> kKinds = {{{kCpu, "cpu"},
                                         {kCuda, "cuda"},
                                         {kVulkan, "vulkan"},
                                         {kTensorRt, "cuda"},
                                         {"NvTensorRTRTXExecutionProvider", "cuda"}}};

/// In the order of Precision.
constexpr std::array<std::string_view, 3> kPrecisions = {"exact", "tf32", "float16"};

/// Empty if Roost has no device for it.
std::string_view kind_of(const Provider& provider) {
  const auto* found = std::ranges::find(kKinds, provider.name, &Kind::provider);
  return found == kKinds.end() ? "" : found->device;
}

std::string_view kind_of(std::string_view device) { return device.substr(0, device.find(':')); }

std::string provider_of(std::string_view device) {
  const auto* found = std::ranges::find(kKinds, kind_of(device), &Kind::device);
  if (found == kKinds.end()) refuse(ErrorCode::provider_failed, "unknown device \"{}\"", device);
  return std::string(found->provider);
}

Overrides from_environment() {
  Overrides chosen;
  if (const char* device = std::getenv("_ROOST_DEVICE")) chosen.device = device;
  if (const char* name = std::getenv("_ROOST_PRECISION")) chosen.precision = precision_named(name);
  return chosen;
}

struct Choice {
  std::mutex mutex;
  Overrides overrides = from_environment();
};

Choice& choice() {
  static auto* const state = new Choice;
  return *state;
}

std::optional<std::uintptr_t> number(const Entries& options, std::string_view key) {
  const auto found = options.find(key);
  if (found == options.end()) return std::nullopt;
  const std::string& text = found->second;
  std::uintptr_t value = 0;
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *stop != '\0') {
    refuse_argument("{} is a whole number, not \"{}\"", key, text);
  }
  return value;
}

Device open(std::string_view name) try { return device(name); } catch (const Error& error) {
  throw CodedError(ErrorCode::provider_failed, error.what());
}

Device open(const Provider& provider) {
  const std::string_view kind = kind_of(provider);
  if (kind.empty()) refuse(ErrorCode::provider_failed, "Roost has no device for it");
  const auto ordinal = number(provider.options, "device_id");
  return open(ordinal && kind != "cpu" ? fmt::format("{}:{}", kind, *ordinal) : std::string(kind));
}

/// What `available_providers` gave is a guess, and stands for the best device there is.
bool is_guess(const std::vector<Provider>& providers) {
  return providers.size() == 2 && !providers[0].options.contains("device_id") &&
         std::vector{providers[0].name, providers[1].name} == available_providers();
}

/// Vulkan in software does not count, as it is slower than the CPU's own back end.
bool has_vulkan_gpu() {
  return std::ranges::any_of(devices(),
                             [](const Device& each) { return kind_of(each.name()) == "vulkan"; });
}

// `asked` is the provider that the program named for this kind of device, if any. One that named
// none got all of float32 from onnxruntime's CPU.
Placement placed(const Device& device, const Provider* asked,
                 std::vector<std::string> passed_over) {
  Entries options = asked != nullptr ? asked->options : Entries();
  const std::string& name = device.name();
  const bool takes_tf32 = kind_of(name) == "cuda" && is_on(options, "use_tf32", asked != nullptr);
  const Precision precision =
      overrides().precision.value_or(takes_tf32 ? Precision::tf32 : Precision::exact);
  std::optional<Stream> stream;
  if (const auto handle = number(options, "user_compute_stream")) {
    stream = Stream{reinterpret_cast<void*>(*handle)};
  }
  if (name == "cpu") {
    options.clear();
  } else {
    options["device_id"] = name.substr(name.find(':') + 1);
    options["use_tf32"] = precision == Precision::exact ? "0" : "1";
  }
  return {.device = device,
          .precision = precision,
          .stream = stream,
          .provider = {provider_of(name), std::move(options)},
          .passed_over = std::move(passed_over)};
}

/// The options that were given for that kind of device still apply.
Placement placed_on(const Device& device, const std::vector<Provider>& providers) {
  const auto alike = std::ranges::find_if(
      providers, [&](const Provider& each) { return kind_of(each) == kind_of(device.name()); });
  return placed(device, alike == providers.end() ? nullptr : &*alike, {});
}

}  // namespace

bool is_on(const Entries& entries, std::string_view key, bool by_default) {
  const auto found = entries.find(key);
  if (found == entries.end()) return by_default;
  return found->second != "0" && strcasecmp(found->second.c_str(), "false") != 0;
}

std::string_view precision_name(Precision precision) {
  return kPrecisions[static_cast<int>(precision)];
}

std::optional<Precision> precision_named(std::string_view name) {
  const auto* found = std::ranges::find(kPrecisions, name);
  if (found == kPrecisions.end()) return std::nullopt;
  return static_cast<Precision>(found - kPrecisions.begin());
}

Overrides overrides() {
  const std::lock_guard lock(choice().mutex);
  return choice().overrides;
}

void set_overrides(Overrides chosen) {
  const std::lock_guard lock(choice().mutex);
  choice().overrides = std::move(chosen);
}

std::vector<std::string> all_providers() { return {kCuda, kVulkan, kCpu}; }

std::vector<std::string> available_providers() {
  std::string best = overrides().device.value_or("auto");
  if (best == "auto") {
    best = cuda::seems_available() ? "cuda" : vulkan::seems_available() ? "vulkan" : "cpu";
  }
  if (best == "cpu") return {kCpu};
  return {provider_of(best), kCpu};
}

Placement place(const std::vector<Provider>& providers) {
  if (const auto chosen = overrides().device; chosen || providers.empty()) {
    return placed_on(open(chosen.value_or("auto")), providers);
  }
  std::vector<std::string> passed_over;
  const auto attempt = [&](const Provider& provider) -> std::optional<Placement> {
    try {
      return placed(open(provider), &provider, passed_over);
    } catch (const CodedError& error) {
      if (error.code() != ErrorCode::provider_failed) throw;
      passed_over.push_back(fmt::format("{} is not available: {}", provider.name, error.what()));
      return std::nullopt;
    }
  };
  std::optional<Placement> found;
  if (is_guess(providers)) {
    const bool is_cuda = providers[0].name == kCuda;
    if (is_cuda) found = attempt(providers[0]);
    if (!found && has_vulkan_gpu()) found = attempt(is_cuda ? Provider{kVulkan} : providers[0]);
  } else {
    for (auto each = providers.begin(); !found && each != providers.end(); ++each) {
      found = attempt(*each);
    }
  }
  return found ? *found : placed(device("cpu"), nullptr, passed_over);
}

}  // namespace roost::dropin
