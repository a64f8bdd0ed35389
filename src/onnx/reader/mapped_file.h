#pragma once

#include <sys/stat.h>

#include <filesystem>
#include <string_view>

namespace roost::onnx {

/// A regular file, mapped for reading.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view data() const;
  /// Whether the contents were changed in place. A file that was replaced by a rename, or
  /// deleted, is unchanged: the mapping keeps the old one.
  bool changed() const;

 private:
  struct stat opened_ {};
  std::filesystem::path path_;
  void* address_ = nullptr;
};

}  // namespace roost::onnx
