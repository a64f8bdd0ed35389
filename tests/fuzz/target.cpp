// Loads bytes as a model, and runs it on the CPU. A roost::Error is the only acceptable failure.
#include <charconv>

#include "roost/roost.h"
#include "tensor/scalar.h"
#include "tensor/shape.h"
#include "tensor/tensor_state.h"

namespace roost::fuzz {
namespace {

constexpr std::size_t kMemoryLimit = 16U << 20U;
constexpr std::int64_t kMostFedElements = 1 << 14;
constexpr std::int64_t kMostFedStrings = 256;
constexpr int kMostTrips = 12;

/// An axis whose name is a number has that size. A second feed adds `growth` to the dynamic axes.
Shape shape_for(const ValueInfo& input, int growth) {
  Shape shape;
  for (const DeclaredDim& dim : input.shape.value_or(std::vector<DeclaredDim>(2))) {
    if (const auto* fixed = std::get_if<std::int64_t>(&dim)) {
      shape.push_back(*fixed);
      continue;
    }
    std::uint32_t size = 2;
    if (const auto* name = std::get_if<std::string>(&dim)) {
      std::from_chars(name->data(), name->data() + name->size(), size);
    }
    shape.push_back(std::int64_t{size} + growth);
  }
  return shape;
}

Tensor tensor_for(const ValueInfo& input, int growth) {
  const Shape shape = shape_for(input, growth);
  const std::int64_t count = element_count(shape);
  if (input.dtype == DType::string) {
    if (count > kMostFedStrings) throw Error("too many strings for the fuzzer");
    return string_tensor(std::vector<std::string>(count, "a b"), shape);
  }
  if (count > kMostFedElements) {
    // One zero stands for them all, so that lowering still meets large sizes.
    static constexpr double kZero = 0;
    return strided_view(host_view(&kZero, input.dtype, {}, nullptr), shape, Shape(shape.size()), 0);
  }
  const std::size_t width = size_of(input.dtype);
  std::vector<std::byte> bytes(count * width);
  for (std::int64_t i = 0; i < count; ++i) {
    store_scalar(input.dtype, Scalar::of_integer((i + 1 + growth) % 3), &bytes[i * width]);
  }
  return tensor(bytes.data(), input.dtype, shape, device("cpu"));
}

AnyFeed feed_for(const Session& session, int growth) {
  AnyFeed feed;
  for (const ValueInfo& input : session.inputs()) {
    if (input.optional && growth != 0) continue;
    const Tensor value = tensor_for(input, growth);
    feed.emplace_back(input.name, input.sequence ? AnyValue(std::vector{value, value}) : value);
  }
  return feed;
}

void load_and_run(std::span<const std::byte> model) {
  const Session session(model, {.device = "cpu"});
  int trips = 0;
  const CancelScope scope([&] { return ++trips > kMostTrips; });
  for (const int growth : {0, 1}) {
    for (const AnyValue& output : session.run_any(feed_for(session, growth))) {
      const auto* tensor = std::get_if<Tensor>(&output);
      if (tensor != nullptr && tensor->size() <= kMostFedElements) tensor->bytes();
    }
  }
  if (model.size() % 8 == 0) session.explain_any(feed_for(session, 0));
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, std::size_t size) {
  device("cpu").set_memory_limit(kMemoryLimit);
  try {
    load_and_run({data, size});
  } catch (const Error&) {
    // As promised.
  }
  device("cpu").trim();
  return 0;
}

// Roost checks what it takes from malloc for tensors. Any other large allocation is a finding.
extern "C" const char* __asan_default_options() {
  return "allocator_may_return_null=1:max_allocation_size_mb=256:quarantine_size_mb=32:"
         "malloc_context_size=4:handle_abort=1";
}

}  // namespace roost::fuzz
