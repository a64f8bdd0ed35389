// A KV cache whose past and present are one buffer of fixed length, as onnxruntime-genai keeps it.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "roost/session.h"

namespace roost::dropin {

/// An input that only one GroupQueryAttention reads, and the output which that node makes of it.
struct CachePorts {
  std::string past;
  std::string present;
  /// An output of `SharedCaches::session` alone: the first token of the present that may be new.
  std::string first_new;
};

/// Tensors are immutable, so a plain run would copy each whole buffer for a few new tokens. This
/// session reads only the filled part of each past, and its presents end with the new tokens.
struct SharedCaches {
  Session session;
  std::vector<CachePorts> ports;

  /// Null if the model has no such cache.
  static std::unique_ptr<SharedCaches> of(const Session& session);
};

/// Whether such a present is like the start of the buffer.
bool fits_in_cache(const Tensor& buffer, const Tensor& present);

/// Copies what is new in a present that fits to its place in the row-major buffer, and waits for
/// that.
void write_new_tokens(const Tensor& buffer, const Tensor& present, const Tensor& first_new);

}  // namespace roost::dropin
