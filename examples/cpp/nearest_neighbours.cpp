// Keeps a table of vectors on the best device, as 4-bit codes, and finds the rows that noisy
// queries came from. Only the queries and the answers cross the bus.
#include <roost/roost.h>

#include <cstdint>
#include <iostream>
#include <random>
#include <vector>

namespace {

constexpr std::int64_t kRows = 4096;
constexpr std::int64_t kWidth = 256;

roost::Tensor random_vectors(std::int64_t count, unsigned seed, const roost::Device& device) {
  std::mt19937 engine(seed);
  std::normal_distribution<float> normal;
  std::vector<float> values(count * kWidth);
  for (float& value : values) value = normal(engine);
  return roost::tensor(values.data(), roost::DType::float32, {count, kWidth}, device);
}

void search(const roost::Device& device) {
  namespace ops = roost::ops;
  const roost::Tensor table = random_vectors(kRows, 1, device);
  const roost::QuantizedTensor codes = ops::quantize(
      table.transpose(), {.type = roost::QuantizedType::int4, .axis = 0, .block_size = 32});

  // Views copy nothing, and ops return before the device has finished.
  const roost::Tensor rows = table.slice(0, {.start = 7, .step = 1000});
  const roost::Tensor queries = ops::add(rows, random_vectors(rows.shape()[0], 2, device));
  const roost::Tensor nearest = ops::argmax(ops::matmul(queries, codes), 1);

  std::cout << "nearest rows:";
  for (const std::int64_t row : nearest.to_vector<std::int64_t>()) std::cout << ' ' << row;
  std::cout << "\nfound on " << device.name() << ", which sent back "
            << device.stats().at("bytes_to_host") << " bytes\n";
}

}  // namespace

int main(int count, char** arguments) {
  try {
    search(roost::device(count > 1 ? arguments[1] : "auto"));
  } catch (const roost::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
