// Files are read and never mapped: a mapping follows what others write to the file, and ends the
// process if they truncate it.
#pragma once

#include <sys/stat.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string_view>

#include "tensor/device_state.h"

namespace roost::onnx {

/// Read-only memory, and what keeps it alive.
struct Bytes {
  std::string_view data;
  std::shared_ptr<const void> owner;
};

/// An open regular file. Deleting it, or replacing it by a rename, changes nothing here.
class File {
 public:
  explicit File(const std::filesystem::path& path);

  std::uint64_t size() const { return opened_.st_size; }
  /// Whether the process has descriptors to spare for keeping it open.
  bool may_stay_open() const;
  /// A file with no name, which no one else can change, in $TMPDIR or /var/tmp. Null if there is no
  /// room or no descriptor for it.
  std::shared_ptr<const File> snapshot() const;

  // These give what the file held when it was opened, or raise an Error. Thread-safe.

  void read(std::uint64_t offset, std::span<char> to) const;
  Bytes read(std::uint64_t offset, std::uint64_t length) const;

 private:
  friend class FileRange;

  class Descriptor {
   public:
    explicit Descriptor(int number) : number_(number) {}
    Descriptor(const Descriptor&) = delete;
    Descriptor& operator=(const Descriptor&) = delete;
    ~Descriptor();

    int number() const { return number_; }

   private:
    int number_;
  };

  /// Takes the descriptor over, or raises errno as an Error if it is negative.
  File(int descriptor, const std::filesystem::path& path, bool is_snapshot);

  bool changed() const;
  [[noreturn]] void fail_as_modified() const;
  // What the file holds now.
  void read_unchecked(std::uint64_t offset, std::span<char> to) const;
  Bytes read_unchecked(std::uint64_t offset, std::uint64_t length) const;

  Descriptor descriptor_;
  struct stat opened_ {};
  std::filesystem::path path_;
  bool is_snapshot_;
};

/// Bytes that are in memory only while someone holds them, and are read again after that.
class FileRange {
 public:
  FileRange(std::shared_ptr<const File> file, std::uint64_t offset, std::uint64_t length)
      : file_(std::move(file)), offset_(offset), length_(length) {}

  /// Thread-safe. Those who hold the bytes at the same time share them.
  Bytes load();

 private:
  std::shared_ptr<const File> file_;
  std::uint64_t offset_;
  std::uint64_t length_;
  std::mutex mutex_;
  std::string_view data_;
  std::weak_ptr<const void> owner_;
  /// From the first load. It tells a `touch` from a write, which the file's time does not.
  std::optional<WeightKey> hash_;
};

}  // namespace roost::onnx
