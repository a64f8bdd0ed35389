#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <random>

namespace roost::fuzz {

/// Random choices that favour the values at which programs break.
class Dice {
 public:
  explicit Dice(unsigned seed) : engine_(seed) {}

  std::int64_t below(std::size_t count) { return static_cast<std::int64_t>(engine_() % count); }
  bool one_in(int count) { return below(count) == 0; }
  /// The list must not be empty.
  template <class List>
  auto among(const List& list) {
    return list[below(list.size())];
  }

  /// A neighbour of the old value, a small one, or one beside a power of two.
  std::int64_t integer(std::int64_t old) {
    constexpr std::array kPowers = {4,  5,  6,  7,  8,  12, 16, 20, 24,
                                    30, 31, 32, 40, 56, 61, 62, 63, 63};
    const auto offset = static_cast<std::uint64_t>(below(3) - 1);
    switch (below(4)) {
      case 0: return static_cast<std::int64_t>(static_cast<std::uint64_t>(old) + offset);
      case 1: return below(3) - 1;
      case 2: return below(14) - 4;
      default: {
        const std::uint64_t edge = (std::uint64_t{1} << among(kPowers)) + offset;
        return static_cast<std::int64_t>(one_in(4) ? -edge : edge);
      }
    }
  }

  float real() {
    using Limits = std::numeric_limits<float>;
    constexpr std::array kEdges = {Limits::quiet_NaN(),
                                   Limits::infinity(),
                                   Limits::max(),
                                   Limits::denorm_min(),
                                   1e-9F,
                                   0.5F,
                                   1.5F};
    if (one_in(2)) return static_cast<float>(integer(1));
    return one_in(4) ? -among(kEdges) : among(kEdges);
  }

 private:
  std::minstd_rand engine_;
};

}  // namespace roost::fuzz
