#include "onnx/reader/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "tensor/fail.h"

namespace roost::onnx {
namespace {

[[noreturn]] void fail_with_errno() { fail("{}", std::generic_category().message(errno)); }

class Descriptor {
 public:
  // O_NONBLOCK keeps a named pipe from blocking the open.
  explicit Descriptor(const std::filesystem::path& path)
      : number_(::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (number_ < 0) fail_with_errno();
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() { ::close(number_); }

  int number() const { return number_; }

 private:
  int number_;
};

}  // namespace

MappedFile::MappedFile(const std::filesystem::path& path) {
  const Descriptor file(path);
  if (::fstat(file.number(), &opened_) != 0) fail_with_errno();
  if (S_ISDIR(opened_.st_mode)) fail("it is a folder, not a file");
  if (!S_ISREG(opened_.st_mode)) fail("it is not a regular file");
  std::error_code ignored;
  path_ = std::filesystem::absolute(path, ignored);
  if (opened_.st_size == 0) return;
  void* address = ::mmap(nullptr, opened_.st_size, PROT_READ, MAP_PRIVATE, file.number(), 0);
  if (address == MAP_FAILED) fail_with_errno();  // NOLINT(performance-no-int-to-ptr)
  address_ = address;
}

MappedFile::~MappedFile() {
  if (address_ != nullptr) ::munmap(address_, opened_.st_size);
}

std::string_view MappedFile::data() const {
  return {static_cast<const char*>(address_), static_cast<std::size_t>(opened_.st_size)};
}

// Asks by path, since a descriptor for each of a model's thousand data files would exhaust them.
bool MappedFile::changed() const {
  struct stat now {};
  if (::stat(path_.c_str(), &now) != 0) return false;
  if (now.st_dev != opened_.st_dev || now.st_ino != opened_.st_ino) return false;
  return now.st_size != opened_.st_size || now.st_mtim.tv_sec != opened_.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != opened_.st_mtim.tv_nsec;
}

}  // namespace roost::onnx
