#include "runtime/profile/ceilings.h"

#include <algorithm>
#include <map>
#include <mutex>
#include <numeric>
#include <tuple>

#include "graph/build.h"
#include "tensor/device_state.h"

namespace roost {
namespace {

// Each byte is 0x3c, which makes an ordinary number in every type. Zeros would flatter the device.
Tensor filled(DType dtype, const Shape& shape, const Device& device) {
  const std::vector<std::byte> bytes(shape[0] * shape[1] * size_of(dtype), std::byte{0x3c});
  return tensor(bytes.data(), dtype, shape, device);
}

// What one tensor may take, with room for several.
std::int64_t allowance(const Device& device) {
  constexpr std::int64_t kMostBytes = std::int64_t{128} << 20U;
  const std::optional<std::size_t> limit = device.memory_limit();
  if (!limit) return kMostBytes;
  const std::size_t spare = *limit - device.stats().at("bytes_in_use");
  return static_cast<std::int64_t>(std::min<std::size_t>(kMostBytes, spare / 8));
}

}  // namespace

// A float16 Session has narrowed what it may, so its float32 GEMMs are as a tf32 one's.
Ceilings::Ceilings(Device device, const ProgramOptions& options)
    : device_(std::move(device)),
      options_{
          .precision = options.precision == Precision::exact ? Precision::exact : Precision::tf32,
          .threads = options.threads,
          .is_model = true} {}

double Ceilings::bytes_per_second() const { return ceiling(std::nullopt); }

double Ceilings::operations_per_second(DType dtype) const { return ceiling(dtype); }

double Ceilings::ceiling(std::optional<DType> gemm_type) const {
  using Key = std::tuple<std::string, int, Precision, std::optional<DType>>;
  // Held while measuring, so that two measurements do not share the device.
  static std::recursive_mutex mutex;
  static auto& known = *new std::map<Key, double>;

  const Key key(device_.name(), options_.threads,
                gemm_type == DType::float32 ? options_.precision : Precision::exact, gemm_type);
  const std::lock_guard lock(mutex);
  if (const auto found = known.find(key); found != known.end()) return found->second;
  const double rate = gemm_type ? measure_gemm(*gemm_type) : measure_copy();
  return known[key] = rate;
}

double Ceilings::measure_copy() const {
  constexpr std::int64_t kColumns = 1024;
  constexpr std::int64_t kRowBytes = kColumns * sizeof(float);
  const std::int64_t rows = std::max<std::int64_t>(allowance(device_) / kRowBytes, 1);
  const double seconds =
      seconds_of(filled(DType::float32, {rows, kColumns}, device_),
                 [](Graph& /*graph*/, const Values& inputs) { return Values{-inputs[0]}; });
  return static_cast<double>(2 * rows * kRowBytes) / seconds;
}

double Ceilings::measure_gemm(DType dtype) const {
  // It takes a large GEMM to fill a fast device, and a slow one would take seconds over that.
  const double memory_speed = bytes_per_second();
  std::int64_t size = 512;
  if (memory_speed > 20e9) size = 2048;
  if (memory_speed > 200e9) size = 4096;
  const std::int64_t most_elements = allowance(device_) / static_cast<std::int64_t>(size_of(dtype));
  while (size > 1 && size * size > most_elements) size /= 2;

  const Tensor matrix = filled(dtype, {size, size}, host_device());
  const double seconds = seconds_of(matrix, [&](Graph& graph, const Values& inputs) {
    return Values{matmul(inputs[0], constant(graph, matrix))};
  });
  return static_cast<double>(2 * size * size * size) / seconds;
}

double Ceilings::seconds_of(const Tensor& input, Tracer tracer) const {
  Program program(device_, options_, {{"x", {false, false}}}, std::move(tracer));
  const std::vector<double> steps = program.time_steps({&input, 1});
  return std::accumulate(steps.begin(), steps.end(), 0.0);
}

}  // namespace roost
