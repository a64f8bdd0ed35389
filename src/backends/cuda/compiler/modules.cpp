#include "backends/cuda/compiler/modules.h"

#include <elf.h>

#include "tensor/fail.h"

namespace roost::cuda {
namespace {

// What the kernel's text declares is the size of a section of its own.
std::int64_t declared_shared_bytes(const std::string& cubin, const std::string& kernel) {
  Elf64_Ehdr file = {};
  cubin.copy(reinterpret_cast<char*>(&file), sizeof(file));
  const auto section = [&](std::size_t index) {
    Elf64_Shdr header = {};
    cubin.copy(reinterpret_cast<char*>(&header), sizeof(header),
               file.e_shoff + index * file.e_shentsize);
    return header;
  };
  for (std::size_t index = 0; index < file.e_shnum; ++index) {
    const char* name = &cubin.at(section(file.e_shstrndx).sh_offset + section(index).sh_name);
    if (name == ".nv.shared." + kernel) return static_cast<std::int64_t>(section(index).sh_size);
  }
  return 0;
}

}  // namespace

void check_fit(const gpu::Kernel& kernel, const std::string& cubin, const gpu::Target& target) {
  // From sm_90 on, the section starts with a kilobyte that is the system's, and does not count.
  constexpr std::int64_t kReserved = 1024;
  const std::int64_t declared = declared_shared_bytes(cubin, kernel.name);
  const bool has_reserve =
      cubin.find(".nv.shared.reserved") != std::string::npos && declared >= kReserved;
  const std::int64_t bytes = kernel.shared_bytes + declared - (has_reserve ? kReserved : 0);
  if (bytes > target.shared_bytes || kernel.threads > target.most_threads) {
    fail("internal error: {} needs {} threads and {} bytes of shared memory, but {} has {} and {}",
         kernel.description, kernel.threads, bytes, target.name, target.most_threads,
         target.shared_bytes);
  }
}

Module::Module(const Gpu& gpu, const gpu::Kernel& kernel, const std::string& cubin)
    : module_(nullptr, {&gpu}) {
  const ContextScope scope(gpu);
  CUmodule module = nullptr;
  ROOST_CUDA(cuModuleLoadData, &module, cubin.data());
  module_.reset(module);
  ROOST_CUDA(cuModuleGetFunction, &function_, module, kernel.name.c_str());
  ROOST_CUDA(cuFuncSetAttribute, function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
             kernel.shared_bytes);
}

void Module::Unload::operator()(CUmodule module) const {
  destroy_on(*gpu, [&] { ROOST_CUDA(cuModuleUnload, module); });
}

void unload_idle_modules(Gpu& gpu, std::size_t most) {
  const std::vector<gpu::BinaryPtr> surplus = gpu.kernels().take_surplus(most);
  if (!surplus.empty()) gpu.wait_until_idle();
}

}  // namespace roost::cuda
