// A call of a single op is a run of a small Program, kept under the op's name and attributes.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/program.h"

namespace roost::ops {

/// Everything that an op's tracer depends on, apart from the dtypes and shapes of its inputs.
struct Signature {
  /// A literal. Errors start with it.
  std::string_view name;
  std::array<std::int64_t, 10> attributes = {};
  Precision precision = Precision::exact;

  bool operator==(const Signature&) const = default;
};

/// Finds or makes the program for a call.
class Call {
 public:
  Call(const Signature& signature, std::span<const Tensor> inputs);

  bool has_program() const { return program_ != nullptr; }
  void make_program(Tracer tracer);
  std::vector<Tensor> run(std::optional<Stream> stream) const;

 private:
  const Signature& signature_;
  std::span<const Tensor> inputs_;
  DeviceState* device_;
  std::shared_ptr<Program> program_;
};

/// `trace` is a Tracer that captures by value. It is copied only the first time.
template <class Trace>
std::vector<Tensor> run_op(const Signature& signature, std::span<const Tensor> inputs,
                           std::optional<Stream> stream, const Trace& trace) {
  Call call(signature, inputs);
  if (!call.has_program()) call.make_program(trace);
  return call.run(stream);
}

}  // namespace roost::ops
