#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

namespace roost::segments {

/// A pattern in the common part of RE2's syntax; anything else raises an Error. Unlike std::regex
/// it follows all paths at once, so no text makes it slow or overflows the stack.
class Regex {
 public:
  explicit Regex(std::string_view pattern);

  /// Whether the whole text matches.
  bool matches(std::string_view text) const;

  struct Step {
    enum class Kind : std::uint8_t { letter, fork, jump, start, end, boundary, no_boundary };

    Kind kind = Kind::letter;
    /// Of a fork or a jump: how many steps away it leads.
    int distance = 0;
    /// Of a letter: the ranges that it accepts.
    std::vector<std::pair<char32_t, char32_t>> ranges;
  };

 private:
  std::vector<Step> steps_;
};

}  // namespace roost::segments
