#include "onnx/reader/data_folder.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "tensor/fail.h"

namespace roost::onnx {
namespace {

namespace fs = std::filesystem;

/// As many as Linux follows.
constexpr int kMostLinks = 40;

fs::path real_path(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  if (error) fail("{}", error.message());
  return real;
}

fs::path folder_of(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

/// The real folder of the file, and of each link on the way to it.
std::vector<fs::path> folders_on_the_way(fs::path file) {
  std::vector<fs::path> folders;
  for (std::error_code not_a_link; !not_a_link && std::ssize(folders) <= kMostLinks;) {
    folders.push_back(real_path(folder_of(file)));
    file = folders.back() / fs::read_symlink(file, not_a_link);
  }
  return folders;
}

// The files under CACHE/REPO/snapshots are links to CACHE/REPO/blobs/ETAG, which may in turn be a
// link to CACHE/blobs/xx/HASH, where xx starts the hash.
bool is_hub_blob(const fs::path& file, fs::path folder) {
  const std::string name = file.filename().string();
  for (; folder.has_relative_path(); folder = folder.parent_path()) {
    if (folder.filename() != "snapshots") continue;
    const fs::path repo = folder.parent_path();
    if (file == repo / "blobs" / name ||
        file == repo.parent_path() / "blobs" / name.substr(0, 2) / name) {
      return true;
    }
  }
  return false;
}

}  // namespace

DataFolder::DataFolder(std::optional<fs::path> model, fs::path chosen)
    : model_(std::move(model)),
      folder_(chosen.empty() && model_ ? folder_of(*model_) : std::move(chosen)) {}

void DataFolder::check_spelling(const std::string& location) const {
  if (folder_.empty()) {
    fail("a model given as bytes has no folder; load it from its path, or name the data's folder");
  }
  const fs::path relative(location);
  if (location.find('\0') != std::string::npos || relative.is_absolute() ||
      std::find(relative.begin(), relative.end(), "..") != relative.end()) {
    fail("it lies outside the model's folder");
  }
}

fs::path DataFolder::resolve(const std::string& location) const {
  std::error_code error;
  fs::path real = fs::canonical(folder_ / location, error);
  if (error) fail("{}, in \"{}\"", error.message(), folder_.string());
  std::vector<fs::path> allowed = model_ ? folders_on_the_way(*model_) : std::vector<fs::path>();
  allowed.push_back(real_path(folder_));
  if (std::none_of(allowed.begin(), allowed.end(), [&](const fs::path& folder) {
        return is_inside(real, folder) || is_hub_blob(real, folder);
      })) {
    fail("it is a link to \"{}\", outside the model's folder", real.string());
  }
  return real;
}

}  // namespace roost::onnx
