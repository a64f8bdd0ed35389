#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>

#include "onnx/reader/data_folder.h"
#include "onnx/reader/file.h"
#include "onnx/reader/supplies.h"

namespace roost::onnx {

/// A tensor's data, which may still be in its file.
struct StoredBytes {
  std::uint64_t size = 0;
  std::function<Bytes()> load;

  static StoredBytes of(Bytes bytes);
};

/// Where a model's bytes come from while it is parsed: its file or a copy in memory, and its
/// external data files.
class Source {
 public:
  /// Gets the location of an external data file before that is opened, and so may fetch it.
  using Visitor = std::function<void(const std::string& location)>;

  /// Large tensors are left in a snapshot of the file, unless the model is only visited.
  static Source of_model_file(const std::filesystem::path& path, Supplies supplies,
                              Visitor visit = {});
  /// A file that holds any other message.
  static Source of_whole_file(const std::filesystem::path& path);
  static Source of_copy(std::string_view bytes, Supplies supplies);

  /// A tensor's raw data may be missing from it, and must be reached through `raw_data`.
  const Bytes& model() const { return model_; }
  StoredBytes raw_data(std::string_view field);
  /// A range of a file in the model's folder.
  StoredBytes external(const std::string& location, std::uint64_t offset, std::uint64_t length);
  const Supplies& supplies() const { return supplies_; }

  /// The files that the model names, also where what was supplied took their place.
  const std::set<std::filesystem::path>& data_files() const { return data_files_; }
  void note_location(const std::string& location);
  /// Counts memory that the files do not account for, and raises an Error beyond its limit.
  void note_densified(std::uint64_t bytes);

 private:
  struct Opened {
    std::shared_ptr<const File> file;
    /// The first large range puts a snapshot in the file's place. If none can be made, all ranges
    /// are read at once.
    bool needs_snapshot = false;
    bool may_defer = true;

    StoredBytes range(std::uint64_t offset, std::uint64_t length);
  };

  Opened& open(const std::string& location);

  Bytes model_;
  /// It has no file if `model_` has no holes.
  Opened model_file_;
  Visitor visit_;
  Supplies supplies_;
  DataFolder folder_;
  std::set<std::filesystem::path> data_files_;
  /// By location.
  std::map<std::string, Opened> files_;
  /// The one among them that may not stay open.
  std::optional<std::string> passing_;
  std::uint64_t snapshot_bytes_ = 0;
  std::uint64_t densified_ = 0;
};

}  // namespace roost::onnx
