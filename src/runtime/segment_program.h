#pragma once

#include <utility>
#include <vector>

#include "runtime/program.h"
#include "runtime/segments/computation.h"

namespace roost {

/// A segment takes the same road as everything else.
class SegmentProgram : public onnx::Computation {
 public:
  SegmentProgram(const Device& device, const ProgramOptions& options,
                 const std::vector<Port>& ports, Tracer tracer)
      : program_(device, options, inputs_of(ports), std::move(tracer)) {}

  std::vector<Tensor> run(std::span<const Tensor> feed) override { return program_.run(feed); }
  void warm_up(std::span<const Tensor> feed) override { program_.warm_up(feed); }
  Profile profile(std::span<const Tensor> feed, const ProfileOptions& options) override {
    return program_.profile(feed, options);
  }
  std::vector<Profile::Transfer> transfers(std::span<const Tensor> feed) override {
    return program_.transfers(feed);
  }

  static std::vector<ProgramInput> inputs_of(const std::vector<Port>& ports) {
    std::vector<ProgramInput> inputs;
    inputs.reserve(ports.size());
    for (const Port& port : ports) inputs.push_back({port.name, port.dynamic});
    return inputs;
  }

 private:
  Program program_;
};

}  // namespace roost
