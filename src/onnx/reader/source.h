#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace roost::onnx {

/// Read-only memory, and what keeps it alive.
struct Bytes {
  std::string_view data;
  std::shared_ptr<const void> owner;
};

class MappedFile;

/// Where a model's bytes come from: its file or a copy in memory, and its external data files.
class Source {
 public:
  /// Gets the location of an external data file before that is opened, and so may fetch it.
  using Visitor = std::function<void(const std::string& location)>;

  static Source of_file(const std::filesystem::path& path, Visitor visit = {});
  static Source of_copy(std::string_view bytes);

  const Bytes& model() const { return model_; }
  /// A range of a file in the model's folder. With no length, it runs to the end of the file.
  Bytes external(const std::string& location, std::uint64_t offset,
                 std::optional<std::uint64_t> length);

  /// Raises an Error if a mapped file has been written to or truncated since it was opened.
  void check_unchanged() const;

 private:
  std::filesystem::path confine(const std::string& location) const;
  Bytes map(const std::filesystem::path& path);

  Bytes model_;
  Visitor visit_;
  std::optional<std::filesystem::path> model_path_;
  std::map<std::filesystem::path, std::shared_ptr<const MappedFile>> files_;
  std::map<std::string, Bytes> by_location_;
};

}  // namespace roost::onnx
