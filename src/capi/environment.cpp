#include "capi/environment.h"

#include <cstdio>

namespace roost::capi {

void Logger::log(Severity severity, const std::string& message) const {
  if (severity < least) return;
  if (function != nullptr) {
    function(user, severity, "roost", id.c_str(), "", message.c_str());
  } else {
    std::fprintf(stderr, "roost: %s\n", message.c_str());
  }
}

Env* Env::from_options(const EnvOptions& options) {
  // Never destroyed, as programs release it from their own static destructors.
  static auto* const env = new Env;
  const std::lock_guard lock(env->mutex_);
  if (env->users_ == 0) {
    const char* id = options.id != nullptr ? options.id : "";
    env->logger_ = {options.least, id, options.function, options.user};
    env->threading_ = options.threading != nullptr ? *options.threading : ThreadingOptions();
  }
  ++env->users_;
  return env;
}

Env* Env::plain(Severity least, const char* id) { return from_options({.least = least, .id = id}); }

Env* Env::with_logger(LogFunction function, void* user, Severity least, const char* id) {
  return from_options({.least = least, .id = id, .function = function, .user = user});
}

Env* Env::with_pool(Severity least, const char* id, const ThreadingOptions& threading) {
  return from_options({.least = least, .id = id, .threading = &threading});
}

Env* Env::with_logger_and_pool(LogFunction function, void* user, Severity least, const char* id,
                               const ThreadingOptions& threading) {
  return from_options(
      {.least = least, .id = id, .function = function, .user = user, .threading = &threading});
}

void Env::release() {
  const std::lock_guard lock(mutex_);
  --users_;
}

Logger Env::logger() const {
  const std::lock_guard lock(mutex_);
  return logger_;
}

void Env::set_severity(Severity least) {
  const std::lock_guard lock(mutex_);
  logger_.least = least;
}

int Env::shared_threads() const {
  const std::lock_guard lock(mutex_);
  return threading_.threads;
}

}  // namespace roost::capi
