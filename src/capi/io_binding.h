#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "capi/session.h"

namespace roost::capi {

/// OrtIoBinding. Bound memory is borrowed: each run reads it anew.
class IoBinding {
 public:
  explicit IoBinding(const Session& session) : runner_(session.runner()) {}
  static std::unique_ptr<IoBinding> create(const Session& session);

  void bind_input(std::string_view name, const Value& value);
  void bind_output(std::string_view name, const Value& value);
  /// Each run makes a new value there.
  void bind_output_to(std::string_view name, const MemoryInfo& place);
  void clear_inputs() { inputs_.clear(); }
  void clear_outputs() { outputs_.clear(); }
  /// Waits for the caller's stream.
  void synchronize_inputs() const;

  static void run(const Session& session, const RunOptions* options, IoBinding& binding);

  /// In the order in which they were first bound. The names lie end to end.
  void copy_output_names(Allocator& allocator, char*& text, std::size_t*& lengths,
                         std::size_t& count) const;
  void copy_outputs(Allocator& allocator, Value**& values, std::size_t& count) const;

 private:
  struct Output {
    std::string name;
    Value value;
    /// With none, `value` is the tensor to write.
    std::optional<MemoryInfo> place;
  };
  void bind(Output output);

  Runner runner_;
  KeptInputs inputs_;
  std::vector<Output> outputs_;
};

}  // namespace roost::capi
