// A KV cache whose past and present are one buffer of fixed length, as onnxruntime-genai keeps it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "roost/session.h"

namespace roost::dropin {

/// An input that only one GroupQueryAttention or TensorScatter reads, and the output which that
/// node makes of it.
struct CachePorts {
  std::string past;
  std::string present;
};

/// All of the model's. A run can write these in place, if they lie on its device.
std::vector<CachePorts> cache_ports(const Session& session);

/// For buffers that lie elsewhere, as genai's do in host memory while the model runs on a GPU. The
/// run is fed the filled part of each past, and what is new in each present is copied back.
struct SharedCaches {
  /// It takes the model's feed, and gives only what makes a CacheStep.
  Session lengths;
  std::vector<CachePorts> ports;

  /// Null if the model has no such cache.
  static std::unique_ptr<SharedCaches> of(const Session& session);
};

/// Where one run's tokens lie in the buffers.
class CacheStep {
 public:
  explicit CacheStep(const Tensor& lengths);

  Tensor past_in(const Tensor& buffer) const;
  /// Whether the present is like the start of the buffer.
  static bool fits(const Tensor& buffer, const Tensor& present);
  /// Copies what is new in a present that fits to the row-major buffer, and waits for that.
  void write(const Tensor& buffer, const Tensor& present) const;

 private:
  std::int64_t filled_;
  /// Less than `filled_` if the batch is padded.
  std::int64_t first_new_;
};

}  // namespace roost::dropin
