#include "backends/gpu/disk_cache.h"

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "tensor/device_state.h"

namespace roost::gpu {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kDigestLength = 32;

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

}  // namespace

std::string digest(std::string_view text) {
  const WeightKey key = weight_key(std::as_bytes(std::span(text)), {});
  return fmt::format("{:016x}{:016x}", key.high, key.low);
}

std::optional<std::string> read_cached(const std::string& name) {
  const std::optional<fs::path> folder = private_folder();
  if (!folder) return std::nullopt;
  std::ostringstream bytes;
  bytes << std::ifstream(*folder / name, std::ios::binary).rdbuf();
  const std::string entry = std::move(bytes).str();
  if (entry.size() < kDigestLength) return std::nullopt;
  std::string content = entry.substr(kDigestLength);
  if (!entry.starts_with(digest(content))) return std::nullopt;
  return content;
}

// Written aside and renamed, so that a reader never sees half of an entry.
void write_cached(const std::string& name, std::string_view content) {
  static std::atomic<int> serial = 0;
  const std::optional<fs::path> folder = private_folder();
  if (!folder) return;
  const fs::path draft = *folder / fmt::format("{}.{}.{}.draft", name, getpid(), serial++);
  std::ofstream file(draft, std::ios::binary);
  file << digest(content) << content;
  file.close();
  std::error_code error;
  if (file) fs::rename(draft, *folder / name, error);
  if (!file || error) fs::remove(draft, error);
}

}  // namespace roost::gpu
