#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace roost::onnx {

/// While it lives, the models that this thread reads have their external data in this folder. An
/// empty path leaves it beside the model's file.
class DataFolderScope {
 public:
  explicit DataFolderScope(std::filesystem::path folder);
  DataFolderScope(const DataFolderScope&) = delete;
  DataFolderScope& operator=(const DataFolderScope&) = delete;
  ~DataFolderScope();

 private:
  std::filesystem::path outer_;
};

/// Where a model's external data lies. It keeps a stranger's model from reading other files.
class DataFolder {
 public:
  /// A model given as bytes has no path.
  explicit DataFolder(std::optional<std::filesystem::path> model = {});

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
