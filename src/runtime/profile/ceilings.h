#pragma once

#include "runtime/program.h"

namespace roost {

/// The roofline of a device, as Roost's own kernels reach it with a Session's threads and
/// precision. Each ceiling is measured when the process first asks for it. The back end must be
/// able to time its steps.
class Ceilings {
 public:
  Ceilings(Device device, const ProgramOptions& options);

  /// Read and written, by a copy that is too large for the caches.
  double bytes_per_second() const;
  /// By a large GEMM.
  double operations_per_second(DType dtype) const;

 private:
  /// No type stands for the copy.
  double ceiling(std::optional<DType> gemm_type) const;
  double measure_copy() const;
  double measure_gemm(DType dtype) const;
  double seconds_of(const Tensor& input, Tracer tracer) const;

  Device device_;
  ProgramOptions options_;
};

}  // namespace roost
