#include "onnx/reader/source.h"

#include <algorithm>
#include <utility>

#include "onnx/limits.h"
#include "onnx/reader/file_kind.h"
#include "onnx/reader/skeleton.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kHeadBytes = 512;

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

StoredBytes range_of(const std::shared_ptr<const File>& file, std::uint64_t offset,
                     std::uint64_t length) {
  if (length < kLeastDeferredBytes || !file->may_stay_open()) {
    return StoredBytes::of(file->read(offset, length));
  }
  return {length,
          [range = std::make_shared<FileRange>(file, offset, length)] { return range->load(); }};
}

}  // namespace

StoredBytes StoredBytes::of(Bytes bytes) {
  const std::uint64_t size = bytes.data.size();
  return {size, [bytes = std::move(bytes)] { return bytes; }};
}

Source Source::of_model_file(const fs::path& path, Visitor visit) {
  Source source;
  source.visit_ = std::move(visit);
  source.model_file_ = std::make_shared<const File>(path);
  source.model_ = read_skeleton(*source.model_file_);
  source.model_path_ = path;
  return source;
}

Source Source::of_whole_file(const fs::path& path) {
  const File file(path);
  Source source;
  source.model_ = file.read(0, file.size());
  source.model_path_ = path;
  return source;
}

Source Source::of_copy(std::string_view bytes) {
  const auto copy = std::make_shared<const std::string>(bytes);
  Source source;
  source.model_ = {*copy, copy};
  return source;
}

StoredBytes Source::raw_data(std::string_view field) const {
  if (model_file_ == nullptr || field.size() < kLeastDeferredBytes) {
    return StoredBytes::of({field, model_.owner});
  }
  return range_of(model_file_, field.data() - model_.data.data(), field.size());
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

std::shared_ptr<const File> Source::open(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (passing_) files_.erase(*std::exchange(passing_, std::nullopt));
  auto file = std::make_shared<const File>(confine(location));
  const Bytes head = file->read(0, std::min(file->size(), kHeadBytes));
  if (is_lfs_pointer(head.data)) fail("it is {}", *describe_other_format(head.data));
  if (!file->may_stay_open()) passing_ = location;
  return files_[location] = std::move(file);
}

StoredBytes Source::external(const std::string& location, std::uint64_t offset,
                             std::uint64_t length) {
  try {
    const std::shared_ptr<const File> file = open(location);
    if (offset > file->size() || length > file->size() - offset) {
      fail("it is truncated: it has {} bytes, but {} are needed from offset {}", file->size(),
           length, offset);
    }
    return range_of(file, offset, length);
  } catch (const Error& error) {
    fail("external data file \"{}\": {}", location.c_str(), error.what());
  }
}

void Source::note_densified(std::uint64_t bytes) {
  if (bytes > kMaxDensifiedBytes - densified_) {
    fail("it is too large: a model's sparse tensors may take {} bytes when they are dense",
         kMaxDensifiedBytes);
  }
  densified_ += bytes;
}

}  // namespace roost::onnx
