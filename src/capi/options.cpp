#include "capi/options.h"

#include <algorithm>
#include <utility>

#include "capi/status.h"

namespace roost::capi {

void SessionOptions::set_axis_size(std::string_view name, std::int64_t size) {
  axis_sizes[std::string(name)] = size;
}

void SessionOptions::add_entry(std::string_view key, std::string_view value) {
  options.entries[std::string(key)] = value;
}

void SessionOptions::get_entry(std::string_view key, char* buffer, std::size_t& size) const {
  const char* value = find_entry(options.entries, key);
  if (value == nullptr) refuse_argument("the options have no entry \"{}\"", key);
  const std::size_t room = std::exchange(size, std::string_view(value).size() + 1);
  if (buffer == nullptr) return;
  if (room < size) refuse_argument("{} bytes are needed, but the buffer has {}", size, room);
  std::copy_n(value, size, buffer);
}

std::unique_ptr<KeyValues> SessionOptions::copy_entries() const {
  return std::make_unique<KeyValues>(options.entries);
}

void SessionOptions::set_log_function(LogFunction function, void* user) {
  logger.function = function;
  logger.user = user;
}

Logger SessionOptions::logger_in(const Env& env) const {
  const Logger outer = env.logger();
  const Logger& sink = logger.function != nullptr ? logger : outer;
  return {.least = logger.least >= Severity::verbose ? logger.least : outer.least,
          .id = logger.id.empty() ? outer.id : logger.id,
          .function = sink.function,
          .user = sink.user};
}

void RunOptions::add_entry(std::string_view key, std::string_view value) {
  entries[std::string(key)] = value;
}

}  // namespace roost::capi
