#include "onnx/reader/file.h"

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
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

}  // namespace

// O_NONBLOCK keeps a named pipe from blocking the open.
File::Descriptor::Descriptor(const std::filesystem::path& path)
    : number_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (number_ < 0) fail("{}", system_complaint());
}

File::Descriptor::~Descriptor() { ::close(number_); }

File::File(const std::filesystem::path& path) : path_(path), descriptor_(path) {
  if (::fstat(descriptor_.number(), &opened_) != 0) fail("{}", system_complaint());
  if (S_ISDIR(opened_.st_mode)) fail("it is a folder, not a file");
  if (!S_ISREG(opened_.st_mode)) fail("it is not a regular file");
}

// A descriptor gets the lowest free number, so this leaves half of them to the program.
bool File::may_stay_open() const {
  rlimit limit{};
  return ::getrlimit(RLIMIT_NOFILE, &limit) == 0 &&
         static_cast<rlim_t>(descriptor_.number()) < limit.rlim_cur / 2;
}

bool File::changed() const {
  struct stat now {};
  return ::fstat(descriptor_.number(), &now) != 0 || now.st_ino != opened_.st_ino ||
         now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec;
}

void File::read(std::uint64_t offset, std::span<char> to) const {
  while (!to.empty()) {
    const ssize_t count =
        ::pread(descriptor_.number(), to.data(), to.size(), static_cast<off_t>(offset));
    if (count == 0) break;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail("cannot read \"{}\": {}", path_.string(), system_complaint());
    offset += count;
    to = to.subspan(count);
  }
  // A write stamps the file before it changes the bytes, so asking afterwards misses none.
  if (!to.empty() || changed()) {
    fail("\"{}\" has been modified since the model was loaded; load it again", path_.string());
  }
}

Bytes File::read(std::uint64_t offset, std::uint64_t length) const {
  if (length < kLeastPagedBytes) {
    const auto copy = std::make_shared<std::string>(length, '\0');
    read(offset, *copy);
    return {*copy, copy};
  }
  const std::shared_ptr<char> pages = allocate_pages(length, Filling::whole);
  static const std::uint64_t kCpus = usable_cpu_count();
  const std::uint64_t readers =
      std::clamp<std::uint64_t>(length / kBytesPerReader, 1, std::min(kCpus, kMostReaders));
  const auto read_share = [&](std::uint64_t reader) {
    const std::uint64_t share = length / readers / kBytesPerReader * kBytesPerReader;
    const std::uint64_t first = reader * share;
    read(offset + first, {pages.get() + first, reader + 1 < readers ? share : length - first});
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
  Bytes bytes = file_->read(offset_, length_);
  data_ = bytes.data;
  owner_ = bytes.owner;
  return bytes;
}

}  // namespace roost::onnx
