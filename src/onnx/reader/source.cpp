#include "onnx/reader/source.h"

#include <algorithm>

#include "onnx/reader/file_kind.h"
#include "onnx/reader/mapped_file.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

namespace fs = std::filesystem;

fs::path real_path(const fs::path& path) {
  std::error_code error;
  fs::path real = fs::canonical(path, error);
  if (error) fail("{}", error.message());
  return real;
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::mismatch(folder.begin(), folder.end(), path.begin(), path.end()).first ==
         folder.end();
}

// The hub's cache keeps REPO/snapshots/REVISION/..., whose files are links into REPO/blobs.
bool is_hub_blob(const fs::path& path, const fs::path& model_folder) {
  const fs::path blobs = path.parent_path();
  return blobs.filename() == "blobs" && is_inside(model_folder, blobs.parent_path() / "snapshots");
}

}  // namespace

Source Source::of_file(const fs::path& path, Visitor visit) {
  Source source;
  source.visit_ = std::move(visit);
  source.model_ = source.map(path);
  source.model_path_ = path;
  return source;
}

Source Source::of_copy(std::string_view bytes) {
  const auto copy = std::make_shared<const std::string>(bytes);
  Source source;
  source.model_ = {*copy, copy};
  return source;
}

Bytes Source::map(const fs::path& path) {
  auto found = files_.find(path);
  if (found == files_.end()) {
    found = files_.emplace(path, std::make_shared<const MappedFile>(path)).first;
  }
  return {found->second->data(), found->second};
}

fs::path Source::confine(const std::string& location) const {
  if (!model_path_) fail("a model given as bytes has no folder; load it from its path instead");
  const fs::path relative(location);
  if (location.find('\0') != std::string::npos || relative.is_absolute() ||
      std::find(relative.begin(), relative.end(), "..") != relative.end()) {
    fail("it lies outside the model's folder");
  }
  if (visit_) visit_(location);
  const fs::path folder =
      real_path(model_path_->has_parent_path() ? model_path_->parent_path() : ".");
  fs::path real = real_path(folder / relative);
  if (!is_inside(real, folder) && !is_hub_blob(real, folder)) {
    fail("it is a link to \"{}\", outside the model's folder", real.string());
  }
  return real;
}

Bytes Source::external(const std::string& location, std::uint64_t offset,
                       std::optional<std::uint64_t> length) {
  try {
    auto found = by_location_.find(location);
    if (found == by_location_.end()) {
      found = by_location_.emplace(location, map(confine(location))).first;
    }
    const std::string_view file = found->second.data;
    if (is_lfs_pointer(file)) fail("it is {}", *describe_other_format(file));
    if (offset > file.size() || length.value_or(0) > file.size() - offset) {
      fail("it is truncated: it has {} bytes, but {} are needed from offset {}", file.size(),
           length.value_or(0), offset);
    }
    return {file.substr(offset, length.value_or(file.size())), found->second.owner};
  } catch (const Error& error) {
    fail("external data file \"{}\": {}", location.c_str(), error.what());
  }
}

void Source::check_unchanged() const {
  for (const auto& [path, file] : files_) {
    if (file->changed()) {
      fail("\"{}\" has been modified since the model was loaded; load it again", path.string());
    }
  }
}

}  // namespace roost::onnx
