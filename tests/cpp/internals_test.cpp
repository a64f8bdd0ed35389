// Parts of the tensor layer that no device shows on demand: number formats, and the order of work
// that has not finished.
#include <cmath>
#include <set>

#include "support.h"
#include "tensor/device_state.h"
#include "tensor/narrow_floats.h"
#include "tensor/scalar.h"

namespace roost::test {
namespace {

/// Walks the positive finite values of a format, against the definition of a binary float.
template <class Format>
void check_format(int mantissa_bits, int bias, unsigned greatest) {
  const auto value_of = [&](unsigned bits) {
    const int exponent = static_cast<int>(bits >> mantissa_bits);
    const double fraction = std::ldexp(bits & ((1U << mantissa_bits) - 1), -mantissa_bits);
    return exponent == 0 ? std::ldexp(fraction, 1 - bias)
                         : std::ldexp(1 + fraction, exponent - bias);
  };
  const auto narrow = [](double value) -> unsigned {
    return Format::narrow(to_float_for_narrowing(value));
  };
  for (unsigned bits = 0; bits <= greatest; ++bits) {
    const double middle = (value_of(bits) + value_of(bits + 1)) / 2;
    ASSERT_EQ(Format::widen(bits), value_of(bits));
    ASSERT_EQ(Format::widen(narrow(-value_of(bits))), -value_of(bits));
    ASSERT_EQ(narrow(std::nextafter(middle, 0)), bits);
    ASSERT_EQ(narrow(middle), bits + bits % 2);
    ASSERT_EQ(narrow(std::nextafter(middle, INFINITY)), bits + 1);
  }
  EXPECT_EQ(narrow(INFINITY), greatest + 1);
  EXPECT_FALSE(std::isfinite(Format::widen(greatest + 1)));
  EXPECT_TRUE(std::isnan(Format::widen(narrow(NAN))));
}

TEST(NarrowFloats, Float16RoundsToEven) { check_format<Float16>(10, 15, 0x7BFF); }
TEST(NarrowFloats, BFloat16RoundsToEven) { check_format<BFloat16>(7, 127, 0x7F7F); }
TEST(NarrowFloats, Float8E4M3RoundsToEven) { check_format<Float8E4M3>(3, 7, 0x7E); }
TEST(NarrowFloats, Float8E5M2RoundsToEven) { check_format<Float8E5M2>(2, 15, 0x7B); }

TEST(Scalars, KeepEveryBitOfAnInteger) {
  std::uint64_t stored = 0;
  auto* address = reinterpret_cast<std::byte*>(&stored);
  store_scalar(DType::uint64, Scalar::of_integer(-1), address);
  EXPECT_EQ(stored, UINT64_MAX);
  EXPECT_EQ(load_scalar(DType::uint64, address).real, 0x1p64);
  EXPECT_EQ(load_scalar(DType::int16, address).integer, -1);
  EXPECT_EQ(Scalar::of_real(-1e300).integer, INT64_MIN);
  EXPECT_EQ(Scalar::of_real(NAN).integer, 0);
}

/// Its work is done when the test says so, and it notes what it was told to wait for.
class ManualQueue final : public Queue {
 public:
  void finish() { finished_ = recorded_; }
  const std::vector<EventPtr>& awaited() const { return awaited_; }

  void wait_for(const EventPtr& event) override {
    if (event != nullptr && event->position().queue != id()) awaited_.push_back(event);
  }
  EventPtr record() override { return std::make_shared<Mark>(*this, ++recorded_); }

  MOCK_METHOD(void, upload_padded, (std::byte*, const std::byte*, std::size_t, std::size_t),
              (override));
  MOCK_METHOD(void, download, (std::byte*, const std::byte*, std::size_t), (override));
  MOCK_METHOD(void, copy, (std::byte*, const std::byte*, std::size_t), (override));
  void* handle() const override { return nullptr; }

 private:
  class Mark final : public Event {
   public:
    Mark(ManualQueue& queue, std::uint64_t index) : Event({queue.id(), index}), queue_(queue) {}
    bool done() const override { return position().index <= queue_.finished_; }
    void wait() const override { queue_.finish(); }

   private:
    ManualQueue& queue_;
  };

  std::uint64_t recorded_ = 0;
  std::uint64_t finished_ = 0;
  std::vector<EventPtr> awaited_;
};

class Ordering : public ::testing::Test {
 protected:
  // Trimming keeps blocks that refer to these queues from outliving them.
  void SetUp() override { host_device().trim(); }
  void TearDown() override { host_device().trim(); }

  /// Frees a buffer that the queue is still reading.
  std::byte* free_while_read(ManualQueue& queue) {
    const BufferPtr buffer = host.allocate(1024, queue);
    buffer->after_read(queue, queue.record());
    return buffer->data();
  }

  DeviceState& host = host_device().state();
  ManualQueue first;
  ManualQueue second;
};

TEST_F(Ordering, ReadsWaitForTheWriteAndWritesForEveryRead) {
  const BufferPtr buffer = host.allocate(1, first);
  const EventPtr written = first.record();
  buffer->after_write(first, written);
  buffer->before_read(second);
  EXPECT_THAT(second.awaited(), ElementsAre(written));

  // Racing threads may report their events out of order.
  const EventPtr early = second.record();
  const EventPtr late = second.record();
  buffer->after_read(second, late);
  buffer->after_read(second, early);
  buffer->before_read(first);
  EXPECT_THAT(first.awaited(), ElementsAre());
  buffer->before_write(first);
  EXPECT_THAT(first.awaited(), ElementsAre(late));
}

TEST_F(Ordering, ABusyBlockIsReusedAtOnceOnlyByItsOwnQueue) {
  const std::byte* busy = free_while_read(first);
  EXPECT_EQ(host.allocate(1024, first)->data(), busy);
  const BufferPtr other = host.allocate(1024, second);
  EXPECT_NE(other->data(), busy);
  first.finish();
  EXPECT_EQ(host.allocate(1024, second)->data(), busy);
  EXPECT_THAT(second.awaited(), ElementsAre());
}

TEST_F(Ordering, AHostThatRunsAheadWaitsRatherThanTakesAllMemory) {
  const std::size_t held = host.pool().usage().held;
  for (int step = 0; step < 100; ++step) {
    host.allocate(1024, first)->after_read(second, second.record());
  }
  EXPECT_LE(host.pool().usage().held - held, 8 * 1024);
  EXPECT_GE(first.awaited().size(), 92);
}

TEST_F(Ordering, ADeleterWaitsForTheWorkThatReads) {
  bool released = false;
  Buffer(host, {}, [&] { released = true; }).after_read(first, first.record());
  host.release_finished();
  EXPECT_FALSE(released);
  first.finish();
  host.release_finished();
  EXPECT_TRUE(released);
}

TEST_F(Ordering, ALoopOfRunsHoldsNoChainOfStatuses) {
  const auto sites = std::make_shared<std::vector<FaultSite>>(1);
  std::set<const Fault*> words;
  StatusPtr status;
  for (int step = 0; step < 1000; ++step) {
    status = Status::create(host, {&status, 1}, sites);
    words.insert(status->word());
    if (step == 3) *status->word() = {.index = step, .place = 1};
    status->ends_at(nullptr);
  }
  EXPECT_LE(words.size(), 2);
  EXPECT_THAT(error_of([&] { status->check(); }), HasSubstr("index 3 is out of range"));
}

}  // namespace
}  // namespace roost::test
