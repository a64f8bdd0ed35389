// Compiled kernels and tuning results, under $XDG_CACHE_HOME/roost. The cache is disposable:
// an entry that is missing, torn or unwritable only costs the time to make it again.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace roost::gpu {

/// Beyond this, the entries that were used least recently go.
constexpr std::int64_t kDiskCacheBytes = std::int64_t{1} << 30;

/// 32 hex digits that stand for the text.
std::string digest(std::string_view text);

// A name starts with a digest.

std::optional<std::string> read_cached(const std::string& name);
void write_cached(const std::string& name, std::string_view content);

template <class Make>
std::string cached(const std::string& name, const Make& make) {
  std::optional<std::string> content = read_cached(name);
  if (!content) write_cached(name, content.emplace(make()));
  return std::move(*content);
}

}  // namespace roost::gpu
