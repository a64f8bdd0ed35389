#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "roost/roost.h"

namespace roost::test {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// Runs each test on every kind of device. One that is not here is skipped, with the reason.
class OnEveryDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    try {
      device_ = roost::device(GetParam());
    } catch (const Error& error) {
      GTEST_SKIP() << error.what();
    }
  }

  const Device& device() const { return device_.value(); }
  std::int64_t stat(const std::string& name) const { return device().stats().at(name); }

  /// How much a counter grows during the action.
  std::int64_t growth(const std::string& name, const std::function<void()>& action) const {
    const std::int64_t before = stat(name);
    action();
    return stat(name) - before;
  }
  /// Nothing crosses a bus to reach the CPU.
  std::int64_t over_the_bus(std::int64_t bytes) const { return device().unified() ? 0 : bytes; }

  template <class Element>
  Tensor put(const std::vector<Element>& elements, const Shape& shape) const {
    return tensor(elements.data(), dtype_of<Element>(), shape, device());
  }
  template <class Element>
  Tensor put(const std::vector<Element>& elements) const {
    return put(elements, {std::ssize(elements)});
  }

 private:
  std::optional<Device> device_;
};

// NOLINTBEGIN(bugprone-macro-parentheses): the argument is a class name.
#define ROOST_DEVICE_SUITE(Suite)                                               \
  class Suite : public OnEveryDevice {};                                        \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::Values("cpu", "cuda", "vulkan"), \
                           [](const auto& test) { return test.param; })
// NOLINTEND(bugprone-macro-parentheses)

/// The message of the Error that the action raises.
inline std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

/// 0, 1, 2, ...
template <class Element>
std::vector<Element> counting(std::size_t count) {
  std::vector<Element> elements(count);
  std::iota(elements.begin(), elements.end(), Element{0});
  return elements;
}

inline std::vector<std::uint8_t> random_bytes(std::size_t count) {
  std::minstd_rand engine(1);  // NOLINT(bugprone-random-generator-seed): tests are repeatable.
  std::vector<std::uint8_t> bytes(count);
  for (std::uint8_t& byte : bytes) byte = static_cast<std::uint8_t>(engine() >> 8U);
  return bytes;
}

inline std::vector<std::uint8_t> bytes_of(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  const auto* first = reinterpret_cast<const std::uint8_t*>(bytes.data());
  return {first, first + bytes.size()};
}

inline void run_in_threads(int count, const std::function<void(int)>& action) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int index = 0; index < count; ++index) threads.emplace_back(action, index);
}

}  // namespace roost::test
