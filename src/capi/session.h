#pragma once

#include <cstddef>
#include <memory>
#include <string_view>
#include <vector>

#include "capi/background.h"
#include "capi/metadata.h"
#include "capi/runner.h"

namespace roost::capi {

enum class Ports { inputs, outputs, initializers };

/// The status is the callback's to release. With one, the count is 0.
using RunCallback = void (*)(void* user, Value** outputs, std::size_t count, Status* status);

/// OrtSession.
class Session {
 public:
  Session(const roost::Session& session, Stream stream, AxisSizes axis_sizes);

  static std::unique_ptr<Session> from_file(const Env& env, std::string_view path,
                                            const SessionOptions* options);
  static std::unique_ptr<Session> from_bytes(const Env& env, const std::byte* model,
                                             std::size_t size, const SessionOptions* options);

  template <Ports ports>
  std::size_t count() const {
    return declared(ports).size();
  }
  template <Ports ports>
  char* name(std::size_t index, Allocator& allocator) const {
    return allocator.copy(declared(ports, index).name).release();
  }
  template <Ports ports>
  std::unique_ptr<TypeInfo> type(std::size_t index) const {
    return std::make_unique<TypeInfo>(TypeInfo::of(declared(ports, index), axis_sizes_));
  }
  /// Where each is best kept: on the session's device, unless it is no tensor of numbers.
  template <Ports ports>
  void get_places(const MemoryInfo** places, std::size_t count) const {
    list_places(declared(ports), places, count);
  }
  std::unique_ptr<Metadata> metadata() const;
  Allocator* allocator(const MemoryInfo& place) const { return Allocator::of(place); }
  /// No file name, as when profiling is off.
  char* end_profiling(Allocator& allocator) const { return allocator.copy("").release(); }
  std::uint64_t profiling_start() const { return 0; }

  /// An output that is null becomes a new value, and one that is a tensor is written.
  void run(const RunOptions* options, const char* const* input_names, const Value* const* inputs,
           std::size_t input_count, const char* const* output_names, std::size_t output_count,
           Value** outputs) const;
  /// Only `outputs`, its values and borrowed memory must last until the callback.
  void run_async(const RunOptions* options, const char* const* input_names,
                 const Value* const* inputs, std::size_t input_count,
                 const char* const* output_names, std::size_t output_count, Value** outputs,
                 RunCallback callback, void* user);

  const Runner& runner() const { return runner_; }
  const std::vector<ValueInfo>& declared(Ports ports) const;

 private:
  const ValueInfo& declared(Ports ports, std::size_t index) const;
  void list_places(const std::vector<ValueInfo>& values, const MemoryInfo** places,
                   std::size_t count) const;

  Runner runner_;
  AxisSizes axis_sizes_;
  Background background_;
};

/// OrtPrepackedWeightsContainer. It holds nothing: sessions share equal weights by themselves.
struct SharedWeights {
  static std::unique_ptr<Session> from_file(const Env& env, std::string_view path,
                                            const SessionOptions* options, SharedWeights*) {
    return Session::from_file(env, path, options);
  }
  static std::unique_ptr<Session> from_bytes(const Env& env, const std::byte* model,
                                             std::size_t size, const SessionOptions* options,
                                             SharedWeights*) {
    return Session::from_bytes(env, model, size, options);
  }
};

}  // namespace roost::capi
