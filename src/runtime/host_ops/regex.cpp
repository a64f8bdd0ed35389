#include "runtime/host_ops/regex.h"

#include <algorithm>
#include <optional>

#include "runtime/host_ops/utf8.h"
#include "tensor/fail.h"

namespace roost::segments {
namespace {

using Kind = Regex::Step::Kind;
using Steps = std::vector<Regex::Step>;
using Ranges = decltype(Regex::Step::ranges);

constexpr std::size_t kMostSteps = 100'000;
constexpr int kMostRepeats = 1000;
constexpr int kUnbounded = -1;
constexpr char32_t kLastLetter = 0x1FFFFF;

const Ranges& word_letters() {
  static const auto& ranges = *new Ranges{{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
  return ranges;
}

bool holds(const Ranges& ranges, char32_t letter) {
  return std::any_of(ranges.begin(), ranges.end(), [&](const auto& range) {
    return range.first <= letter && letter <= range.second;
  });
}

Ranges all_but(Ranges ranges) {
  std::sort(ranges.begin(), ranges.end());
  Ranges others;
  char32_t next = 0;
  for (const auto& [first, last] : ranges) {
    if (first > next) others.emplace_back(next, first - 1);
    next = std::max<char32_t>(next, last + 1);
  }
  others.emplace_back(next, kLastLetter);
  return others;
}

void append(Steps& steps, const Steps& more) {
  if (steps.size() + more.size() > kMostSteps) fail("the pattern is too large");
  steps.insert(steps.end(), more.begin(), more.end());
}

Steps repeated(const Steps& body, int least, int most) {
  const int size = static_cast<int>(body.size());
  Steps steps;
  for (int i = 0; i < (most == kUnbounded ? least + 1 : most); ++i) {
    if (i >= least) steps.push_back({Kind::fork, most == kUnbounded ? size + 2 : size + 1});
    append(steps, body);
  }
  if (most == kUnbounded) steps.push_back({Kind::jump, -size - 1});
  return steps;
}

class Parser {
 public:
  explicit Parser(std::u32string_view pattern) : rest_(pattern) {}

  Steps whole() {
    Steps steps = alternatives(0);
    if (!rest_.empty()) fail("the pattern closes a group that it did not open");
    return steps;
  }

 private:
  bool skip(std::u32string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  char32_t next() {
    if (rest_.empty()) fail("the pattern ends too soon");
    const char32_t letter = rest_.front();
    rest_.remove_prefix(1);
    return letter;
  }

  Steps alternatives(int depth) {
    constexpr int kDeepest = 64;
    if (depth > kDeepest) fail("the pattern's groups are nested too deep");
    Steps steps = series(depth);
    while (skip(U"|")) {
      const Steps other = series(depth);
      steps.insert(steps.begin(), {Kind::fork, static_cast<int>(steps.size()) + 2});
      steps.push_back({Kind::jump, static_cast<int>(other.size()) + 1});
      append(steps, other);
    }
    return steps;
  }

  Steps series(int depth) {
    Steps steps;
    while (!rest_.empty() && rest_.front() != '|' && rest_.front() != ')') {
      Steps part = atom(depth);
      if (const auto counts = repetition()) {
        part = repeated(part, counts->first, counts->second);
        skip(U"?");  // Being lazy changes nothing about whether all of the text matches.
      }
      append(steps, part);
    }
    return steps;
  }

  std::optional<int> number() {
    std::optional<int> value;
    while (!rest_.empty() && '0' <= rest_.front() && rest_.front() <= '9') {
      value = value.value_or(0) * 10 + static_cast<int>(next() - '0');
      if (*value > kMostRepeats) fail("the pattern repeats over {} times", kMostRepeats);
    }
    return value;
  }

  std::optional<std::pair<int, int>> repetition() {
    if (skip(U"*")) return std::pair(0, kUnbounded);
    if (skip(U"+")) return std::pair(1, kUnbounded);
    if (skip(U"?")) return std::pair(0, 1);
    // A brace that starts no count is a letter.
    const std::u32string_view before = rest_;
    if (const std::optional<int> least = skip(U"{") ? number() : std::nullopt) {
      const int most = skip(U",") ? number().value_or(kUnbounded) : *least;
      if (most != kUnbounded && most < *least) fail("the pattern has a count that runs backwards");
      if (skip(U"}")) return std::pair(*least, most);
    }
    rest_ = before;
    return std::nullopt;
  }

  Steps atom(int depth) {
    if (skip(U"(?:") || skip(U"(")) {
      if (skip(U"?")) fail("the pattern has flags or a special group, which are not supported");
      Steps group = alternatives(depth + 1);
      if (!skip(U")")) fail("the pattern leaves a group open");
      return group;
    }
    if (skip(U"^") || skip(U"\\A")) return {{Kind::start}};
    if (skip(U"$") || skip(U"\\z")) return {{Kind::end}};
    if (skip(U"\\b")) return {{Kind::boundary}};
    if (skip(U"\\B")) return {{Kind::no_boundary}};
    if (skip(U".")) return {{Kind::letter, 0, all_but({{'\n', '\n'}})}};
    if (repetition()) fail("the pattern repeats nothing");
    return {{Kind::letter, 0, skip(U"[") ? bracketed() : letters()}};
  }

  Ranges bracketed() {
    const bool negated = skip(U"^");
    Ranges ranges;
    do {
      if (skip(U"[:")) fail("the pattern has a POSIX class, which is not supported");
      Ranges part = letters();
      const bool is_single = part.size() == 1 && part[0].first == part[0].second;
      if (is_single && !rest_.starts_with(U"-]") && skip(U"-")) {
        part[0].second = letters().front().first;
        if (part[0].second < part[0].first) fail("the pattern has a range that runs backwards");
      }
      ranges.insert(ranges.end(), part.begin(), part.end());
    } while (!skip(U"]"));
    return negated ? all_but(std::move(ranges)) : ranges;
  }

  // One letter, or an escape.
  Ranges letters() {
    const bool escaped = skip(U"\\");
    const char32_t letter = next();
    if (!escaped || letter == '_' || !holds(word_letters(), letter)) return {{letter, letter}};
    if (const std::size_t at = std::u32string_view(U"tnvfr").find(letter);
        at != std::string::npos) {
      const auto control = static_cast<char32_t>('\t' + at);
      return {{control, control}};
    }
    Ranges ranges;
    switch (letter | 0x20U) {
      case 'd': ranges = {{'0', '9'}}; break;
      case 's': ranges = {{'\t', '\n'}, {'\f', '\r'}, {' ', ' '}}; break;
      case 'w': ranges = word_letters(); break;
      default: fail("the escape \\{} is not supported", static_cast<char>(letter));
    }
    return letter < 'a' ? all_but(std::move(ranges)) : ranges;
  }

  std::u32string_view rest_;
};

// Whether a step that takes no letter leads on to the next one, at this place in the text.
bool passes(Kind kind, std::u32string_view text, std::size_t at) {
  const auto is_word = [&](std::size_t i) {
    return i < text.size() && holds(word_letters(), text[i]);
  };
  switch (kind) {
    case Kind::fork: return true;
    case Kind::start: return at == 0;
    case Kind::end: return at == text.size();
    case Kind::boundary: return is_word(at - 1) != is_word(at);
    case Kind::no_boundary: return is_word(at - 1) == is_word(at);
    default: return false;
  }
}

}  // namespace

Regex::Regex(std::string_view pattern) : steps_(Parser(decode_utf8(pattern)).whole()) {}

bool Regex::matches(std::string_view text) const {
  const std::u32string letters = decode_utf8(text);
  const int end = static_cast<int>(steps_.size());
  std::vector<std::size_t> reached_at(end + 1, std::string::npos);
  std::vector<int> following = {0};
  for (std::size_t at = 0; !following.empty(); ++at) {
    for (std::vector<int> pending = std::exchange(following, {}); !pending.empty();) {
      const int index = pending.back();
      pending.pop_back();
      if (std::exchange(reached_at[index], at) == at || index == end) continue;
      const Step& step = steps_[index];
      if (step.distance != 0) pending.push_back(index + step.distance);
      if (passes(step.kind, letters, at)) pending.push_back(index + 1);
      if (at < letters.size() && holds(step.ranges, letters[at])) following.push_back(index + 1);
    }
  }
  return reached_at[end] == letters.size();
}

}  // namespace roost::segments
