// NVIDIA's run-time compiler, loaded on first use.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace roost::cuda {

/// Also looks for NVRTC where NVIDIA's wheels put it, under `folder`/nvidia.
void add_library_folder(std::filesystem::path folder);

class Nvrtc {
 public:
  explicit Nvrtc(void* library);

  /// 13000 is 13.0, as the driver counts.
  int version() const { return version_; }
  /// 80 for sm_80, in rising order.
  const std::vector<int>& architectures() const { return architectures_; }
  /// The cubin. The source may include the kernel headers. Thread-safe.
  std::string compile(const std::string& source, const std::vector<std::string>& options) const;

 private:
  void* library_;
  int version_ = 0;
  std::vector<int> architectures_;
};

/// The newest that the driver can use, and that knows the architecture. Raises an Error that says
/// how to get one if there is none.
const Nvrtc& nvrtc(std::optional<int> architecture = std::nullopt);

}  // namespace roost::cuda
