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
/// How much of a model's external data gets snapshots. The rest may be too large to copy.
constexpr std::uint64_t kMostSnapshotBytes = 64U << 20U;

Bytes copy_of(std::string_view bytes) {
  const auto copy = std::make_shared<const std::string>(bytes);
  return {*copy, copy};
}

}  // namespace

StoredBytes StoredBytes::of(Bytes bytes) {
  const std::uint64_t size = bytes.data.size();
  return {size, [bytes = std::move(bytes)] { return bytes; }};
}

Source Source::of_model_file(const fs::path& path, Supplies supplies, Visitor visit) {
  Source source;
  source.visit_ = std::move(visit);
  source.model_file_ = {std::make_shared<const File>(path), !source.visit_};
  source.model_ = read_skeleton(*source.model_file_.file);
  source.folder_ = DataFolder(path, supplies.data_folder);
  source.supplies_ = std::move(supplies);
  return source;
}

Source Source::of_whole_file(const fs::path& path) {
  const File file(path);
  Source source;
  source.model_ = file.read(0, file.size());
  source.folder_ = DataFolder(path);
  return source;
}

Source Source::of_copy(std::string_view bytes, Supplies supplies) {
  Source source;
  source.model_ = copy_of(bytes);
  source.folder_ = DataFolder(std::nullopt, supplies.data_folder);
  source.supplies_ = std::move(supplies);
  return source;
}

StoredBytes Source::Opened::range(std::uint64_t offset, std::uint64_t length) {
  const bool is_large = length >= kLeastDeferredBytes;
  if (is_large && std::exchange(needs_snapshot, false)) {
    std::shared_ptr<const File> snapshot = file->snapshot();
    may_defer = snapshot != nullptr;
    if (may_defer) file = std::move(snapshot);
  }
  if (!is_large || !may_defer || !file->may_stay_open()) {
    return StoredBytes::of(file->read(offset, length));
  }
  return {length,
          [range = std::make_shared<FileRange>(file, offset, length)] { return range->load(); }};
}

StoredBytes Source::raw_data(std::string_view field) {
  if (model_file_.file == nullptr || field.size() < kLeastDeferredBytes) {
    return StoredBytes::of({field, model_.owner});
  }
  return model_file_.range(field.data() - model_.data.data(), field.size());
}

Source::Opened& Source::open(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (passing_) files_.erase(*std::exchange(passing_, std::nullopt));
  folder_.check_spelling(location);
  if (visit_) visit_(location);
  auto file = std::make_shared<const File>(folder_.resolve(location));
  const Bytes head = file->read(0, std::min(file->size(), kHeadBytes));
  if (is_lfs_pointer(head.data)) fail("it is {}", *describe_other_format(head.data));
  if (!file->may_stay_open()) passing_ = location;
  const bool needs_snapshot = !visit_ && file->size() <= kMostSnapshotBytes - snapshot_bytes_;
  if (needs_snapshot) snapshot_bytes_ += file->size();
  return files_[location] = {std::move(file), needs_snapshot};
}

StoredBytes Source::external(const std::string& location, std::uint64_t offset,
                             std::uint64_t length) {
  try {
    const auto fits_in = [&](std::uint64_t size) {
      return offset <= size && length <= size - offset;
    };
    if (const auto given = supplies_.files.find(location); given != supplies_.files.end()) {
      if (!fits_in(given->second.size())) {
        fail("{} bytes are needed from offset {}, but {} were supplied", length, offset,
             given->second.size());
      }
      return StoredBytes::of(copy_of(given->second.substr(offset, length)));
    }
    Opened& opened = open(location);
    if (const std::uint64_t size = opened.file->size(); !fits_in(size)) {
      fail("it is truncated: it has {} bytes, but {} are needed from offset {}", size, length,
           offset);
    }
    return opened.range(offset, length);
  } catch (const Error& error) {
    fail("external data file \"{}\": {}", location.c_str(), error.what());
  }
}

void Source::note_location(const std::string& location) {
  if (!folder_.path().empty()) data_files_.insert(folder_.path() / location);
}

void Source::note_densified(std::uint64_t bytes) {
  if (bytes > kMaxDensifiedBytes - densified_) {
    fail("it is too large: a model's sparse tensors may take {} bytes when they are dense",
         kMaxDensifiedBytes);
  }
  densified_ += bytes;
}

}  // namespace roost::onnx
