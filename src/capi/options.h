// These only hold what the caller sets. dropin/options.h says what it means.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "capi/environment.h"
#include "capi/initializers.h"
#include "capi/key_values.h"
#include "capi/type_info.h"
#include "dropin/options.h"

namespace roost::capi {

/// OrtSessionOptions.
struct SessionOptions {
  dropin::Options options;
  AxisSizes axis_sizes;
  Initializers initializers;
  /// What is not set here is the environment's. A negative severity is not set.
  Logger logger = {.least = Severity{-1}};
  /// Only handed back.
  bool memory_pattern = true;
  int execution_mode = 0;

  std::unique_ptr<SessionOptions> clone() const { return std::make_unique<SessionOptions>(*this); }

  void set_threads(int count) { options.threads = count; }
  void share_threads() { options.own_threads = false; }
  void set_deterministic(bool is_on) { options.deterministic = is_on; }
  void set_optimized_model(std::string_view path) { options.optimized_model = path; }
  void enable_profiling(const char* /*prefix*/) { options.profiling = true; }
  void disable_profiling() { options.profiling = false; }
  void set_axis_size(std::string_view name, std::int64_t size);
  void enable_memory_pattern() { memory_pattern = true; }
  void disable_memory_pattern() { memory_pattern = false; }
  void set_execution_mode(int mode) { execution_mode = mode; }

  void add_initializer(std::string_view name, const Value& value) {
    initializers.add_shared(name, value);
  }
  void add_external_initializers(const char* const* names, const Value* const* values,
                                 std::size_t count) {
    initializers.add_external(names, values, count);
  }
  void add_external_files(const char* const* names, char* const* contents,
                          const std::size_t* lengths, std::size_t count) {
    initializers.add_files(names, contents, lengths, count);
  }

  void add_entry(std::string_view key, std::string_view value);
  bool has_entry(std::string_view key) const { return options.entries.contains(key); }
  /// `size` is the buffer's, and becomes the value's with its zero. A null buffer only asks that.
  void get_entry(std::string_view key, char* buffer, std::size_t& size) const;
  std::unique_ptr<KeyValues> copy_entries() const;

  void set_log_id(std::string_view id) { logger.id = id; }
  void set_log_severity(Severity least) { logger.least = least; }
  void set_log_function(LogFunction function, void* user);
  Logger logger_in(const Env& env) const;
};

/// OrtRunOptions. Copies share the flag, which any thread may set during a run.
struct RunOptions {
  std::shared_ptr<std::atomic<bool>> terminate = std::make_shared<std::atomic<bool>>();
  /// Only handed back.
  std::string tag;
  int log_severity = -1;
  int log_verbosity = 0;
  dropin::Entries entries;

  void set_terminate() { *terminate = true; }
  void unset_terminate() { *terminate = false; }
  void set_tag(const char* text) { tag = text != nullptr ? text : ""; }
  void set_log_severity(int level) { log_severity = level; }
  void set_log_verbosity(int level) { log_verbosity = level; }
  void add_entry(std::string_view key, std::string_view value);
  const char* entry(std::string_view key) const { return find_entry(entries, key); }
};

}  // namespace roost::capi
