#include "backends/gpu/disk_cache.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <vector>

#include "tensor/device_state.h"

namespace roost::gpu {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kDigestLength = 32;

// Entries are spread over folders that each keep to their own share, so a write looks at a few
// neighbours only, and processes need no common index or lock.
constexpr std::int64_t kShards = 256;
constexpr std::int64_t kBytesPerShard = kDiskCacheBytes / kShards;
/// What the smallest entry counts for, which bounds the number of files.
constexpr std::int64_t kLeastEntryBytes = 16 << 10;

constexpr std::string_view kDraftPrefix = "draft.";
/// No write takes this long, so its writer has died.
constexpr std::time_t kDraftLifeSeconds = 600;

// Entries are code that we will run, so a folder that others can write is not used.
std::optional<fs::path> private_folder() {
  const char* cache = std::getenv("XDG_CACHE_HOME");
  const char* home = std::getenv("HOME");
  fs::path base;
  if (cache != nullptr && *cache == '/') {
    base = cache;
  } else if (home != nullptr && *home == '/') {
    base = fs::path(home) / ".cache";
  } else {
    return std::nullopt;
  }
  std::error_code ignored;
  fs::create_directories(base, ignored);
  fs::path folder = base / "roost";
  mkdir(folder.c_str(), S_IRWXU);
  struct stat status = {};
  if (stat(folder.c_str(), &status) != 0 || status.st_uid != geteuid() ||
      (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    return std::nullopt;
  }
  return folder;
}

std::optional<fs::path> path_of(const std::string& name) {
  const std::optional<fs::path> folder = private_folder();
  if (!folder) return std::nullopt;
  return *folder / name.substr(0, 2) / name;
}

// It covers the name too, so an entry cannot pass for another.
std::string checksum(const std::string& name, std::string_view content) {
  return digest(name + digest(content));
}

// Removes abandoned drafts, and the least recently used entries, until `room` more bytes fit.
void make_room(const fs::path& shard, std::int64_t room) {
  struct Entry {
    fs::file_time_type used;
    std::int64_t bytes;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(shard, error), end; !error && file != end;
       file.increment(error)) {
    const fs::path& path = file->path();
    struct stat status = {};
    if (lstat(path.c_str(), &status) != 0) continue;
    if (!path.filename().native().starts_with(kDraftPrefix)) {
      std::error_code ignored;
      entries.push_back({fs::last_write_time(path, ignored),
                         std::max<std::int64_t>(status.st_size, kLeastEntryBytes), path});
    } else if (std::time(nullptr) - status.st_mtime > kDraftLifeSeconds) {
      unlink(path.c_str());
    }
  }
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return a.used > b.used; });
  for (const Entry& entry : entries) {
    room += entry.bytes;
    if (room > kBytesPerShard) unlink(entry.path.c_str());
  }
}

}  // namespace

std::string digest(std::string_view text) {
  const WeightKey key = weight_key(std::as_bytes(std::span(text)), {});
  return fmt::format("{:016x}{:016x}", key.high, key.low);
}

std::optional<std::string> read_cached(const std::string& name) {
  const std::optional<fs::path> path = path_of(name);
  std::error_code error;
  // What is not a regular file has no size, and so counts as too large.
  if (!path || fs::file_size(*path, error) > kBytesPerShard) return std::nullopt;
  std::ostringstream bytes;
  bytes << std::ifstream(*path, std::ios::binary).rdbuf();
  const std::string entry = std::move(bytes).str();
  if (entry.size() < kDigestLength) return std::nullopt;
  std::string content = entry.substr(kDigestLength);
  if (!entry.starts_with(checksum(name, content))) return std::nullopt;
  // Many systems keep no times of access, so eviction goes by that of modification.
  utimensat(AT_FDCWD, path->c_str(), nullptr, 0);
  return content;
}

// Written aside and renamed, so that a reader never sees half of an entry.
void write_cached(const std::string& name, std::string_view content) {
  const std::optional<fs::path> path = path_of(name);
  const auto bytes = static_cast<std::int64_t>(kDigestLength + content.size());
  if (!path || bytes > kBytesPerShard) return;
  const fs::path shard = path->parent_path();
  mkdir(shard.c_str(), S_IRWXU);
  make_room(shard, std::max(bytes, kLeastEntryBytes));
  // Containers that share a cache may share process ids too, so the system picks the name.
  std::string draft = shard / fmt::format("{}XXXXXX", kDraftPrefix);
  std::FILE* const file = fdopen(mkostemp(draft.data(), O_CLOEXEC), "wb");
  if (file == nullptr) return;
  const std::string entry = checksum(name, content).append(content);
  const bool written = std::fwrite(entry.data(), entry.size(), 1, file) == 1;
  if (std::fclose(file) != 0 || !written || rename(draft.c_str(), path->c_str()) != 0) {
    unlink(draft.c_str());
  }
}

}  // namespace roost::gpu
