#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/route.h"

namespace roost {

/// A model, and a Route for each choice of outputs and of overridden initializers.
class Session::State {
 public:
  State(onnx::Model model, Device device, const ProgramOptions& options,
        ScalarInputs scalars = ScalarInputs::checked);

  const onnx::Model& model() const { return model_; }
  const Device& device() const { return device_; }
  const ProgramOptions& options() const { return options_; }
  const FeedChecker& feeds() const { return feeds_; }

  /// No names means all outputs.
  std::vector<int> output_positions(const std::vector<std::string>& names) const;
  std::shared_ptr<Route> route(const std::vector<int>& overrides,
                               const std::vector<std::string>& outputs);

 private:
  onnx::Model model_;
  Device device_;
  ProgramOptions options_;
  FeedChecker feeds_;
  std::mutex mutex_;
  std::map<std::pair<std::vector<int>, std::vector<std::string>>, std::shared_ptr<Route>> routes_;
};

/// As Session's constructors. The folder of the external data is that of the options.
Session open_session(const std::filesystem::path& path, const SessionOptions& options,
                     const onnx::Supplies& supplies);
Session open_session(std::span<const std::byte> model, const SessionOptions& options,
                     const onnx::Supplies& supplies);

}  // namespace roost
