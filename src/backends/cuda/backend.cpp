#include "backends/cuda/backend.h"

#include "tensor/fail.h"

namespace roost::cuda {

std::shared_ptr<Backend> make_backend(Gpu& gpu, const BackendOptions& options) {
  return make_offline_backend(gpu.target(), options);
}

std::shared_ptr<Backend> make_offline_backend(const Target& /*target*/,
                                              const BackendOptions& /*options*/) {
  fail("the CUDA back end has no kernels yet");
}

}  // namespace roost::cuda
