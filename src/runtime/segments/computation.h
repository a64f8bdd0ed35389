// What segments need from the runtime, which lies above them.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "roost/profile.h"
#include "roost/session.h"

namespace roost::onnx {

/// A traced computation with its plans. Thread-safe.
class Computation {
 public:
  struct Port {
    std::string name;
    /// For each axis, whether it is expected to change. Empty means all of them.
    std::vector<bool> dynamic;
  };
  using Tracer = std::function<Values(Graph& graph, const Values& inputs)>;

  virtual ~Computation() = default;
  virtual std::vector<Tensor> run(std::span<const Tensor> feed) = 0;
  virtual void warm_up(std::span<const Tensor> feed) = 0;
  /// With one segment.
  virtual Profile profile(std::span<const Tensor> feed, const ProfileOptions& options) = 0;
  virtual std::vector<Profile::Transfer> transfers(std::span<const Tensor> feed) = 0;
};

using Compiler = std::function<std::unique_ptr<Computation>(
    const Device& device, std::vector<Computation::Port> inputs, Computation::Tracer tracer)>;

}  // namespace roost::onnx
