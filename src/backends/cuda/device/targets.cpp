#include "backends/cuda/device/targets.h"

#include <algorithm>
#include <vector>

#include "tensor/fail.h"

namespace roost::cuda {
namespace {

using gpu::AsyncCopy;

// The rates are from NVIDIA's data sheets, but for the H100's, which are measured. GeForce cards
// sum in float32 at half the rate of their float16.
const std::vector<GpuModel>& generations() {
  static const auto* const all = [] {
    const std::vector<gpu::MatrixInstruction> ampere_mma = {{DType::float16, 16, 8, 16},
                                                            {DType::bfloat16, 16, 8, 16},
                                                            {DType::float32, 16, 8, 8},
                                                            {DType::int8, 16, 8, 32}};
    const std::vector<std::string_view> volta_ptx = {"HAS_GRID_CONSTANT"};
    const std::vector<std::string_view> turing_ptx = {"HAS_GRID_CONSTANT", "HAS_CACHE_HINTS"};
    const std::vector<std::string_view> ampere_ptx = {"HAS_GRID_CONSTANT", "HAS_CACHE_HINTS",
                                                      "HAS_CACHE_POLICY",  "HAS_PAIRED_CVT",
                                                      "HAS_NAN_MINMAX",    "HAS_REDUX"};
    std::vector<gpu::MatrixInstruction> ada_mma = ampere_mma;
    ada_mma.push_back({DType::float8_e4m3fn, 16, 8, 32});
    std::vector<std::string_view> ada_ptx = ampere_ptx;
    ada_ptx.emplace_back("HAS_FLOAT8_CVT");
    return new std::vector<GpuModel>{
        // GTX 1080
        {61,
         {.name = "sm_61",
          .shared_bytes = 48 << 10,
          .cores = 20,
          .cache_bytes = 2 << 20,
          .rates = {.fetch = 20, .store = 8}}},
        // V100, whose tensor cores take another layout than all later ones
        {70,
         {.name = "sm_70",
          .shared_bytes = 96 << 10,
          .cores = 80,
          .cache_bytes = 6 << 20,
          .rates = {.fma = 64},
          .ptx = volta_ptx}},
        // T4
        {75,
         {.name = "sm_75",
          .mma = {{DType::float16, 16, 8, 8}, {DType::int8, 8, 8, 16}},
          .shared_bytes = 64 << 10,
          .cores = 40,
          .cache_bytes = 4 << 20,
          .rates = {.fma = 64, .shared = 60, .store = 8},
          .ptx = turing_ptx}},
        // A100
        {80,
         {.name = "sm_80",
          .mma = ampere_mma,
          .async_copy = AsyncCopy::cp_async,
          .shared_bytes = 163 << 10,
          .cores = 108,
          .cache_bytes = 40 << 20,
          .rates = {.mma = 1024, .fma = 64, .fetch = 32},
          .ptx = ampere_ptx}},
        // RTX 3090
        {86,
         {.name = "sm_86",
          .mma = ampere_mma,
          .async_copy = AsyncCopy::cp_async,
          .shared_bytes = 99 << 10,
          .cores = 82,
          .cache_bytes = 6 << 20,
          .rates = {.mma = 256, .store = 8},
          .ptx = ampere_ptx}},
        // RTX 4090
        {89,
         {.name = "sm_89",
          .mma = ada_mma,
          .async_copy = AsyncCopy::cp_async,
          .shared_bytes = 99 << 10,
          .cores = 128,
          .cache_bytes = 72 << 20,
          .rates = {.mma = 256},
          .ptx = ada_ptx}},
        // H100
        {90,
         {.name = "sm_90a",
          .mma = ada_mma,
          .warpgroup_mma = true,
          .async_copy = AsyncCopy::tma,
          .cluster = 8,
          .dependent_launch = true,
          .shared_bytes = 227 << 10,
          .cores = 132,
          .cache_bytes = 50 << 20,
          .rates = {.mma = 1100, .fetch = 36, .store = 24},
          .ptx = ada_ptx}},
        // B200, whose own matrix instructions Roost does not use
        {100,
         {.name = "sm_100",
          .mma = ada_mma,
          .async_copy = AsyncCopy::tma,
          .cluster = 8,
          .dependent_launch = true,
          .shared_bytes = 227 << 10,
          .cores = 148,
          .cache_bytes = 126 << 20,
          .rates = {.mma = 1024, .fetch = 36, .store = 24},
          .ptx = ada_ptx}},
        // RTX 5090
        {120,
         {.name = "sm_120",
          .mma = ada_mma,
          .async_copy = AsyncCopy::tma,
          .cluster = 8,
          .dependent_launch = true,
          .shared_bytes = 99 << 10,
          .cores = 170,
          .cache_bytes = 96 << 20,
          .rates = {.mma = 256},
          .ptx = ada_ptx}},
    };
  }();
  return *all;
}

}  // namespace

GpuModel model_of(const GpuLimits& limits) {
  GpuModel model = generations().front();
  for (const GpuModel& known : generations()) {
    if (known.architecture <= limits.architecture) model = known;
  }
  gpu::Target& target = model.target;
  if (model.architecture != limits.architecture) {
    target.name = fmt::format("sm_{}", limits.architecture);
    // It belongs to one architecture alone.
    target.warpgroup_mma = false;
  }
  model.architecture = limits.architecture;
  target.cores = limits.cores;
  target.shared_bytes = limits.shared_bytes;
  target.cache_bytes = limits.cache_bytes;
  return model;
}

GpuModel model_named(std::string_view name) {
  for (const GpuModel& model : generations()) {
    if (model.target.name == name) return model;
  }
  fail("unknown architecture \"{}\"", name);
}

GpuModel held_to(GpuModel real, const GpuModel& lesser) {
  if (lesser.architecture > real.architecture) {
    fail("a GPU that is {} cannot stand in for {}", real.target.name, lesser.target.name);
  }
  gpu::Target target = lesser.target;
  target.name = real.target.name;
  target.shared_bytes = std::min(target.shared_bytes, real.target.shared_bytes);
  target.cores = real.target.cores;
  target.cache_bytes = real.target.cache_bytes;
  target.rates = real.target.rates;
  return {real.architecture, std::move(target)};
}

}  // namespace roost::cuda
