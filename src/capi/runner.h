#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "capi/options.h"
#include "capi/value.h"
#include "dropin/shared_cache.h"
#include "roost/session.h"

namespace roost::capi {

struct Input {
  std::string_view name;
  const Value* value = nullptr;
  /// If this is to be fed for its tensor: a part of that, or an offer to overwrite it.
  std::optional<Tensor> substitute;
};

/// Inputs that are kept for a later run.
using KeptInputs = std::map<std::string, Value, std::less<>>;
std::vector<Input> inputs_of(const KeptInputs& kept);

/// Where an output goes: into that tensor, or else into a new value at that place.
struct Target {
  MutableTensor* tensor = nullptr;
  const MemoryInfo* place = nullptr;
  /// If the tensor is a shared cache on another device, which gets only the new tokens.
  std::optional<dropin::CacheStep> step;
};

/// One run, whose values the caller keeps alive.
struct Call {
  const RunOptions* options = nullptr;
  std::vector<Input> inputs;
  std::vector<std::string> output_names;
  std::vector<Target> targets;
};

/// Runs a model as onnxruntime does. Copies share the model, and any number of threads may run it.
class Runner {
 public:
  /// The caller works on its GPU memory on that stream.
  Runner(roost::Session session, Stream stream);

  const roost::Session& session() const { return session_; }
  Stream stream() const { return stream_; }

  /// Returns once the outputs are complete and the inputs are free again. The result has a value
  /// for each target that is no tensor, and else null. A run that fails writes nothing but
  /// new tokens in a shared cache.
  std::vector<std::unique_ptr<Value>> run(Call& call) const;

 private:
  /// Lets the run write each cache whose present is to lie over its past, on the session's device.
  /// Returns whether there is one.
  bool offer_caches(Call& call) const;
  /// If every shared cache's present is to be written over its past, changes the call to feed only
  /// what is filled, and to write only what is new.
  void transfer_parts_of_caches(Call& call) const;
  std::vector<AnyValue> launch(const roost::Session& session, const Call& call,
                               const std::vector<std::string>& outputs) const;
  DType declared_dtype(const std::string& output) const;

  roost::Session session_;
  std::shared_ptr<const std::vector<dropin::CachePorts>> cache_ports_;
  std::shared_ptr<const dropin::SharedCaches> shared_caches_;
  Stream stream_;
  bool gives_only_tensors_;
};

}  // namespace roost::capi
