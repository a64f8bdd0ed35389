#include "onnx/reader/file.h"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <future>
#include <system_error>
#include <vector>

#include "onnx/reader/pages.h"
#include "tensor/cpu_count.h"
#include "tensor/fail.h"

namespace roost::onnx {
namespace {

/// Less would waste much of its last page.
constexpr std::uint64_t kLeastPagedBytes = 64U << 10U;
constexpr std::uint64_t kBytesPerReader = 2U << 20U;
constexpr std::uint64_t kMostReaders = 8;

std::string system_complaint() { return std::generic_category().message(errno); }

/// Negative on failure.
int create_unnamed_file(std::uint64_t size) {
  // Writing past this limit would end the process with a signal.
  rlimit limit{};
  if (::getrlimit(RLIMIT_FSIZE, &limit) != 0 || size > limit.rlim_cur) return -1;
  // Unlike /tmp, /var/tmp is seldom kept in memory.
  const char* folder = std::getenv("TMPDIR");
  std::string path =
      fmt::format("{}/roost-XXXXXX", folder != nullptr && *folder != '\0' ? folder : "/var/tmp");
  const int descriptor = ::mkostemp(path.data(), O_CLOEXEC);
  if (descriptor >= 0) ::unlink(path.c_str());
  return descriptor;
}

bool copy_file(int from, int to, std::uint64_t size) {
  // Btrfs, XFS and ZFS can share the blocks, which takes neither time nor room.
  if (::ioctl(to, FICLONE, from) == 0) return true;
  for (off_t done = 0; static_cast<std::uint64_t>(done) < size;) {
    const ssize_t count = ::sendfile(to, from, &done, size - done);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
  }
  return true;
}

WeightKey hash_of(const Bytes& bytes) {
  return weight_key(std::as_bytes(std::span(bytes.data)), "");
}

}  // namespace

File::Descriptor::~Descriptor() {
  if (number_ >= 0) ::close(number_);
}

// O_NONBLOCK keeps a named pipe from blocking the open.
File::File(const std::filesystem::path& path)
    : File(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path, false) {}

File::File(int descriptor, const std::filesystem::path& path, bool is_snapshot)
    : descriptor_(descriptor), is_snapshot_(is_snapshot) {
  if (descriptor < 0 || ::fstat(descriptor, &opened_) != 0) fail("{}", system_complaint());
  if (S_ISDIR(opened_.st_mode)) fail("it is a folder, not a file");
  if (!S_ISREG(opened_.st_mode)) fail("it is not a regular file");
  path_ = path;
}

std::shared_ptr<const File> File::snapshot() const {
  const int descriptor = create_unnamed_file(size());
  if (descriptor < 0) return nullptr;
  const std::shared_ptr<File> copy(new File(descriptor, path_, true));
  if (!copy->may_stay_open()) return nullptr;
  const bool is_whole = copy_file(descriptor_.number(), descriptor, size());
  if (changed()) fail_as_modified();
  copy->opened_.st_size = opened_.st_size;
  return is_whole ? copy : nullptr;
}

// A descriptor gets the lowest free number, so this leaves half of them to the program.
bool File::may_stay_open() const {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(descriptor_.number()) < limit.rlim_cur / 2;
}

bool File::changed() const {
  if (is_snapshot_) return false;
  struct stat now {};
  return ::fstat(descriptor_.number(), &now) != 0 || now.st_ino != opened_.st_ino ||
         now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec;
}

void File::fail_as_modified() const {
  fail("\"{}\" has been modified since the model was loaded; load it again", path_.string());
}

// A write stamps the file before it changes the bytes, so asking afterwards misses none.
void File::read(std::uint64_t offset, std::span<char> to) const {
  read_unchecked(offset, to);
  if (changed()) fail_as_modified();
}

Bytes File::read(std::uint64_t offset, std::uint64_t length) const {
  Bytes bytes = read_unchecked(offset, length);
  if (changed()) fail_as_modified();
  return bytes;
}

void File::read_unchecked(std::uint64_t offset, std::span<char> to) const {
  while (!to.empty()) {
    const ssize_t count =
        ::pread(descriptor_.number(), to.data(), to.size(), static_cast<off_t>(offset));
    if (count == 0) fail_as_modified();
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read \"{}\": {}", path_.string(), system_complaint());
    offset += count;
    to = to.subspan(count);
  }
}

Bytes File::read_unchecked(std::uint64_t offset, std::uint64_t length) const {
  if (length < kLeastPagedBytes) {
    const auto copy = std::make_shared<std::string>(length, '\0');
    read_unchecked(offset, *copy);
    return {*copy, copy};
  }
  const std::shared_ptr<char> pages = allocate_pages(length, Filling::whole);
  static const std::uint64_t kCpus = usable_cpu_count();
  const std::uint64_t readers =
      std::clamp<std::uint64_t>(length / kBytesPerReader, 1, std::min(kCpus, kMostReaders));
  const auto read_share = [&](std::uint64_t reader) {
    const std::uint64_t share = length / readers / kBytesPerReader * kBytesPerReader;
    const std::uint64_t first = reader * share;
    read_unchecked(offset + first,
                   {pages.get() + first, reader + 1 < readers ? share : length - first});
  };
  std::vector<std::future<void>> others;
  for (std::uint64_t reader = 1; reader < readers; ++reader) {
    others.push_back(std::async(read_share, reader));
  }
  read_share(0);
  for (std::future<void>& other : others) other.get();
  return {{pages.get(), length}, pages};
}

Bytes FileRange::load() {
  const std::lock_guard lock(mutex_);
  if (std::shared_ptr<const void> owner = owner_.lock()) return {data_, std::move(owner)};
  Bytes bytes = file_->read_unchecked(offset_, length_);
  if (file_->changed()) {
    if (hash_ != hash_of(bytes)) file_->fail_as_modified();
  } else if (!hash_ && !file_->is_snapshot_) {
    hash_ = hash_of(bytes);
  }
  data_ = bytes.data;
  owner_ = bytes.owner;
  return bytes;
}

}  // namespace roost::onnx
