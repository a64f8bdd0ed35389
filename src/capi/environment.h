#pragma once

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>

namespace roost::capi {

enum class Severity : int { verbose, info, warning, error, fatal };

using LogFunction = void (*)(void* user, Severity severity, const char* category, const char* id,
                             const char* location, const char* message);

struct Logger {
  Severity least = Severity::warning;
  std::string id;
  /// With none, messages go to stderr.
  LogFunction function = nullptr;
  void* user = nullptr;

  void log(Severity severity, const std::string& message) const;
};

/// OrtThreadingOptions.
struct ThreadingOptions {
  int threads = 0;

  void set_threads(int count) { threads = count; }
};

/// OrtEnvCreationOptions, which the caller fills.
struct EnvOptions {
  std::uint32_t version;
  Severity least;
  const char* id;
  LogFunction function;
  void* user;
  const ThreadingOptions* threading;
};

/// OrtEnv. A process has one, which keeps its first creator's settings until all have released it.
class Env {
 public:
  static Env* from_options(const EnvOptions& options);
  static Env* plain(Severity least, const char* id);
  static Env* with_logger(LogFunction function, void* user, Severity least, const char* id);
  static Env* with_pool(Severity least, const char* id, const ThreadingOptions& threading);
  static Env* with_logger_and_pool(LogFunction function, void* user, Severity least, const char* id,
                                   const ThreadingOptions& threading);
  void release();

  Logger logger() const;
  void set_severity(Severity least);
  /// For the sessions that have no threads of their own.
  int shared_threads() const;

 private:
  mutable std::mutex mutex_;
  int users_ = 0;
  Logger logger_;
  ThreadingOptions threading_;
};

}  // namespace roost::capi
