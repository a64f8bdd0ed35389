#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace roost::onnx {

/// Where a model's external data lies. It keeps a stranger's model from reading other files.
class DataFolder {
 public:
  /// A model given as bytes has no path. With no folder chosen, it is that of the model's file.
  explicit DataFolder(std::optional<std::filesystem::path> model = {},
                      std::filesystem::path chosen = {});

  /// Empty if there is none.
  const std::filesystem::path& path() const { return folder_; }

  /// Raises an Error if the location, as it is spelled, leads out of the folder.
  void check_spelling(const std::string& location) const;
  /// The real path of a well-spelled location. Raises an Error if a link leads anywhere but to the
  /// folders that the model's own file links into, or to their Hugging Face cache's blobs.
  std::filesystem::path resolve(const std::string& location) const;

 private:
  std::optional<std::filesystem::path> model_;
  std::filesystem::path folder_;
};

}  // namespace roost::onnx
