#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "roost/tensor.h"

namespace roost {

/// What a float32 model may do in its GEMMs and convolutions.
enum class Precision : std::uint8_t { exact, tf32, float16 };

struct SessionOptions {
  std::string device = "auto";
  Precision precision = Precision::exact;
  /// CPU threads; 0 takes all that the process may use.
  int threads = 0;
  /// Equal feeds give bitwise identical outputs, from the first run on. It may cost a GPU time.
  bool deterministic = false;
  /// Where the model's external data lies. Empty means the folder of the model's file.
  std::filesystem::path external_data_folder;
};

struct Profile;

struct ProfileOptions {
  /// Off leaves out the times and the roofline, and with them the tuning that comes first.
  bool timed = true;
};

/// An axis as the model declares it: unknown, a size or a name.
using DeclaredDim = std::variant<std::monostate, std::int64_t, std::string>;

struct ValueInfo {
  std::string name;
  DType dtype = DType::float32;
  /// Absent if the model does not declare a rank.
  std::optional<std::vector<DeclaredDim>> shape;
  /// A list of tensors, each of this dtype and shape.
  bool sequence = false;
  /// It may be empty, and as an input it may be left out.
  bool optional = false;
  /// Of a map, or of a sequence of maps: int64 or string. `dtype` is then that of the values.
  std::optional<DType> key_dtype = std::nullopt;
};

/// A map, or a sequence of maps that have the same keys, such as the classes that ZipMap names.
struct Maps {
  /// [K], int64 or strings, on the CPU. No two are equal.
  Tensor keys;
  /// [K] for one map, and [N, K] for a sequence of N.
  Tensor values;
};

using Feed = std::vector<std::pair<std::string, Tensor>>;

/// An empty optional, a tensor, a sequence of tensors, or maps.
using AnyValue = std::variant<std::monostate, Tensor, std::vector<Tensor>, Maps>;
using AnyFeed = std::vector<std::pair<std::string, AnyValue>>;

/// A loaded ONNX model. Any number of threads may run it at once.
class Session {
 public:
  explicit Session(const std::filesystem::path& path, const SessionOptions& options = {});
  /// The bytes are copied.
  explicit Session(std::span<const std::byte> model, const SessionOptions& options = {});

  const std::vector<ValueInfo>& inputs() const;
  const std::vector<ValueInfo>& outputs() const;
  Device device() const;

  /// Returns the named outputs, or all of them, possibly before the device has finished. Host
  /// memory in the feed may be overwritten as soon as this returns.
  std::vector<Tensor> run(const Feed& feed, const std::vector<std::string>& outputs = {}) const;

  /// Returns when compiling and tuning for this feed's shapes are over.
  void warmup(const Feed& feed) const;

  /// Describes the kernels, transfers and memory of a run.
  std::string explain(const Feed& feed) const;
  /// The same for assumed sizes of the dynamic axes, which the text states.
  std::string explain() const;

  /// What `explain` says, as data, with each kernel's time. Declared in roost/profile.h.
  Profile profile(const Feed& feed, const ProfileOptions& options = {}) const;

  // The same four, for models that take or give sequences, maps and optionals.

  std::vector<AnyValue> run_any(const AnyFeed& feed,
                                const std::vector<std::string>& outputs = {}) const;
  void warmup_any(const AnyFeed& feed) const;
  std::string explain_any(const AnyFeed& feed) const;
  Profile profile_any(const AnyFeed& feed, const ProfileOptions& options = {}) const;

  class State;
  /// Internal.
  explicit Session(std::shared_ptr<State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

}  // namespace roost
