// What a device holds: the pool, the cache, weights, and other people's memory.
#include <atomic>
#include <cstring>

#include "support.h"
#include "tensor/device_state.h"
#include "tensor/tensor_state.h"

namespace roost::test {
namespace {

ROOST_DEVICE_SUITE(Memory);

constexpr std::int64_t kMiB = 1 << 20;

/// Lets a device take only this much more than it uses now.
class Allowance {
 public:
  Allowance(Device device, std::int64_t bytes) : device_(std::move(device)) {
    device_.trim();
    device_.set_memory_limit(device_.stats().at("bytes_held") + bytes);
  }
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance() { device_.set_memory_limit(std::nullopt); }

 private:
  Device device_;
};

/// A weight of one MiB, filled with `name`'s first letter.
BufferPtr weight(const Device& device, std::string_view name, std::atomic<int>& packs) {
  return device.state().weight(weight_key({}, name), kMiB, [&](std::byte* to) {
    ++packs;
    std::memset(to, name.front(), kMiB);
  });
}

TEST_P(Memory, TheLastViewFreesATensorAndItsBlockIsReused) {
  device().trim();
  const std::int64_t before = stat("bytes_in_use");
  std::optional<Tensor> view = put(counting<float>(1024)).slice(0, {.stop = 1});
  const std::byte* address = view->state().data();
  EXPECT_EQ(stat("bytes_in_use"), before + 4096);
  view.reset();
  EXPECT_EQ(stat("bytes_in_use"), before);
  EXPECT_EQ(put(counting<float>(1000)).state().data(), address);
  device().trim();
  EXPECT_EQ(stat("bytes_held"), before);
}

TEST_P(Memory, TheLimitEvictsIdleMemoryButNoNamedEntry) {
  const Allowance allowance(device(), 4 * kMiB);
  const std::vector<std::uint8_t> bytes = random_bytes(3 * kMiB);
  std::atomic<int> packs = 0;
  device().cache().set("kept", put(bytes, {kMiB}));
  weight(device(), "idle", packs);
  put(bytes, {2 * kMiB});

  const Tensor large = put(bytes);
  EXPECT_LE(stat("bytes_held"), device().memory_limit().value());
  EXPECT_THAT(error_of([&] { put<float>({1}); }), HasSubstr("memory_limit"));
  EXPECT_THAT(error_of([&] { device().set_memory_limit(kMiB); }), HasSubstr("below"));
  EXPECT_EQ(bytes_of(device().cache().get("kept")).back(), bytes[kMiB - 1]);
  device().cache().erase("kept");
  weight(device(), "idle", packs);
  EXPECT_EQ(packs, 2);
}

TEST_P(Memory, AnImpossibleSizeIsAnError) {
  DeviceState& state = device().state();
  EXPECT_THAT(error_of([&] { state.allocate(std::size_t{1} << 50, state.queue()); }),
              HasSubstr("out of memory"));
  EXPECT_THAT(put<float>({1}).to_vector<float>(), ElementsAre(1));
}

TEST_P(Memory, AWeightIsUploadedOnceAndStaysUntilTrimmed) {
  device().trim();
  std::atomic<int> packs = 0;
  const auto load = [&](int /*thread*/) { weight(device(), "w", packs); };
  EXPECT_EQ(growth("bytes_to_device", [&] { run_in_threads(4, load); }), over_the_bus(kMiB));
  EXPECT_EQ(device().cache().size(), 0);
  {
    const Tensor held = dense_tensor(weight(device(), "w", packs), DType::uint8, {kMiB});
    device().trim();
    load(0);
    EXPECT_EQ(packs, 1);
    EXPECT_EQ(bytes_of(held).back(), 'w');
    EXPECT_TRUE(lend(held).copied);
  }
  device().trim();
  load(0);
  EXPECT_EQ(packs, 2);
}

TEST_P(Memory, TheCacheIsAMapping) {
  Cache& cache = device().cache();
  const std::vector<float> values = {1, 2, 3, 4};
  cache.set("b", put<float>({0}));
  cache.set("b", tensor(values.data(), DType::float32, {4}, roost::device("cpu")));
  cache.set("a", cache.get("b").slice(0, {.start = 2}));
  EXPECT_THAT(cache.keys(), ElementsAre("a", "b"));
  EXPECT_EQ(cache.bytes(), 16);

  const Tensor in_use = cache.get("a");
  cache.erase("a");
  EXPECT_FALSE(cache.contains("a"));
  EXPECT_THROW(cache.get("a"), KeyError);
  EXPECT_THROW(cache.erase("a"), KeyError);
  cache.clear();
  device().trim();
  EXPECT_EQ(cache.size(), 0);
  EXPECT_EQ(in_use.device(), device());
  EXPECT_THAT(in_use.to_vector<float>(), ElementsAre(3, 4));
}

TEST_P(Memory, ThreadsShareTheCacheAndThePool) {
  Cache& cache = device().cache();
  run_in_threads(4, [&](int thread) {
    for (int round = 0; round < 50; ++round) {
      // Large enough for uploads, copies and reads to take a queue each.
      const std::vector<std::int32_t> values(20000, thread * 100 + round);
      const std::string key = cache.add(put(values).copy());
      EXPECT_TRUE(cache.get(key).to_vector<std::int32_t>() == values);
      if (round % 2 == 0) cache.erase(key);
    }
  });
  EXPECT_EQ(cache.size(), 100);
  cache.clear();
}

TEST_P(Memory, WrappedMemoryIsReadAnewAndReleasedOnce) {
  const Tensor owner = put(counting<float>(6));
  const Loan loan = lend(owner);
  int released = 0;
  {
    const Tensor reversed = wrap(static_cast<float*>(loan.data.get()) + 2, DType::float32, {3},
                                 device(), {.strides = {-1}, .deleter = [&] { ++released; }});
    EXPECT_TRUE(reversed.borrowed());
    EXPECT_THAT(reversed.to_vector<float>(), ElementsAre(2, 1, 0));
    const std::vector<std::uint8_t> before = bytes_of(reversed);
    put<float>({7, 8, 9}).copy_into(owner.slice(0, {.stop = 3}));
    device().synchronize();
    EXPECT_THAT(reversed.to_vector<float>(), ElementsAre(9, 8, 7));
    EXPECT_NE(bytes_of(reversed), before);
    EXPECT_EQ(released, 0);
  }
  device().synchronize();
  EXPECT_EQ(released, 1);
}

TEST_P(Memory, ALoanKeepsTheOrderOfItsStream) {
  const std::shared_ptr<Queue> theirs = device().state().make_queue();
  const std::vector<std::uint8_t> bytes = random_bytes(2 * kMiB);
  const Tensor lent = put(bytes).copy();
  const Loan loan = lend(lent, Stream{theirs->handle()});
  EXPECT_FALSE(loan.copied);

  auto* data = static_cast<std::byte*>(loan.data.get());
  const Tensor earlier = lent.copy();
  theirs->copy(data, data + kMiB, kMiB);
  EXPECT_EQ(std::memcmp(lent.bytes().data(), &bytes[kMiB], kMiB), 0);
  EXPECT_TRUE(bytes_of(earlier) == bytes);
}

TEST_P(Memory, CudaDefaultStreamCanBeNamed) {
  const Tensor copy = put<float>({1, 2}).copy(4, {}, Stream{});
  EXPECT_THAT(copy.to_vector<float>(), ElementsAre(2));
}

TEST_P(Memory, WhatCannotBeSharedIsCopiedOrRefused) {
  const Tensor owner = put(counting<float>(4));
  const Loan reversed = lend(owner.slice(0, {.step = -1}));
  EXPECT_TRUE(reversed.copied);
  EXPECT_FALSE(owner.borrowed());

  void* data = reversed.data.get();
  const Tensor read_only = wrap(data, DType::float32, {4}, device(), {.read_only = true});
  EXPECT_THAT(read_only.to_vector<float>(), ElementsAre(3, 2, 1, 0));
  EXPECT_THAT(error_of([&] { owner.copy_into(read_only); }), HasSubstr("read-only"));
  EXPECT_THAT(error_of([&] { wrap(nullptr, DType::int8, {1}, device()); }), HasSubstr("null"));
  EXPECT_THAT(error_of([&] {
                wrap(data, DType::int8, {2}, device(), {.strides = {1, 1}});
              }),
              HasSubstr("do not match"));
  EXPECT_THAT(error_of([&] { wrap(data, DType::int8, {9}, device(), {.strides = {1L << 62}}); }),
              HasSubstr("too far"));
  float on_the_stack = 0;
  EXPECT_THAT(error_of([&] { wrap(&on_the_stack, DType::float32, {}, device()); }),
              HasSubstr(GetParam() == "cpu" ? "no error" : "not memory of " + device().name()));
}

TEST_P(Memory, AFaultFollowsCopiesAndRaisesOnEachRead) {
  DeviceState& state = device().state();
  const Tensor faulty = put<float>({1, 2});
  const StatusPtr status = Status::create(state, {}, std::make_shared<std::vector<FaultSite>>(1));
  *status->word() = {.index = 7, .place = 1};
  const EventPtr end = state.queue().record();
  status->ends_at(end);
  faulty.state().buffer->after_write(state.queue(), end, status);

  EXPECT_THAT(error_of([&] { faulty.bytes(); }), HasSubstr("out of range"));
  EXPECT_THAT(error_of([&] { faulty.bytes(); }), HasSubstr("out of range"));
  EXPECT_THAT(error_of([&] { faulty.copy(4).to_vector<float>(); }), HasSubstr("out of range"));
  EXPECT_THAT(error_of([&] { lend(faulty); }), HasSubstr("out of range"));
  EXPECT_THAT(error_of([&] {
                Status::create(state, {&status, 1})->check();
              }),
              HasSubstr("out of range"));
}

}  // namespace
}  // namespace roost::test
