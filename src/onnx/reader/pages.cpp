#include "onnx/reader/pages.h"

#include <sys/mman.h>

#include <algorithm>

#include "tensor/fail.h"

namespace roost::onnx {

std::shared_ptr<char> allocate_pages(std::size_t bytes, Filling filling) {
  constexpr std::size_t kHugePage = 2U << 20U;
  // Faults cost more than copying does, so whole pages come huge, or else all at once.
  const bool huge = filling == Filling::whole && bytes >= kHugePage;
  const std::size_t mapped = std::max<std::size_t>(bytes, 1) + (huge ? kHugePage : 0);
  const int flags = filling == Filling::scattered ? MAP_NORESERVE : huge ? 0 : MAP_POPULATE;
  void* const start =
      ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | flags, -1, 0);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  if (start == MAP_FAILED) fail("out of host memory: {} bytes are needed", bytes);
  void* data = start;
  if (huge) {
    std::size_t space = mapped;
    ::madvise(std::align(kHugePage, bytes, data, space), bytes, MADV_HUGEPAGE);
  } else if (filling == Filling::scattered) {
    ::madvise(start, mapped, MADV_NOHUGEPAGE);
  }
  return {static_cast<char*>(data), [start, mapped](char* /*data*/) { ::munmap(start, mapped); }};
}

}  // namespace roost::onnx
