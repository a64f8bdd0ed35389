// Ops on strings that take regular expressions, in RE2's syntax.
#include <re2/re2.h>

#include <algorithm>
#include <deque>

#include "roost/cancel.h"
#include "runtime/host_ops/host_ops.h"
#include "runtime/host_ops/strings.h"
#include "runtime/host_ops/utf8.h"

namespace roost::segments {
namespace {

using Patterns = std::deque<RE2>;
using Tokens = std::vector<std::string_view>;

Patterns compiled(std::span<const std::string> sources, bool longest_match) {
  RE2::Options options;
  options.set_log_errors(false);
  options.set_longest_match(longest_match);
  Patterns patterns;
  for (const std::string& source : sources) {
    const RE2& pattern = patterns.emplace_back(source, options);
    if (!pattern.ok()) fail("the pattern \"{}\" is invalid: {}", source, pattern.error());
  }
  return patterns;
}

re2::StringPiece piece_of(std::string_view text) { return {text.data(), text.size()}; }

Data full_match(const HostContext& op) {
  const Patterns& patterns = op.prepared([&] {
    return compiled({&op.attribute<std::string>("pattern"), 1}, false);
  });
  const Tensor x = op.tensor(0);
  std::vector<std::uint8_t> matches;
  for (const std::string_view text : texts_of(x)) {
    matches.push_back(RE2::FullMatch(piece_of(text), patterns.front()) ? 1 : 0);
  }
  return {{tensor(matches.data(), DType::boolean, x.shape(), host_device())}};
}

bool starts_letter(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; }

std::size_t next_letter(std::string_view text, std::size_t position) {
  for (++position; position < text.size() && !starts_letter(text[position]);) ++position;
  return position;
}

class Tokenizer {
 public:
  explicit Tokenizer(const HostContext& op) : shortest_(op.count("mincharnum")) {
    const std::span separators = op.list<std::string>("separators");
    separates_ = !separators.empty();
    const std::span sources =
        separates_ ? separators : std::span(&op.attribute<std::string>("tokenexp"), 1);
    const bool by_letter = sources.size() == 1 && sources.front() == (separates_ ? "" : ".");
    if (!by_letter) patterns_ = compiled(sources, true);
  }

  Tokens operator()(std::string_view text) const {
    decode_utf8(text);
    if (patterns_.empty()) return letters(text);
    if (!separates_) return matches(text);
    Tokens tokens = {text};
    for (const RE2& separator : patterns_) {
      for (const std::string_view token : std::exchange(tokens, {}))
        split(token, separator, tokens);
    }
    return tokens;
  }

 private:
  /// The start and the end of the first match from `from` on.
  static std::optional<std::pair<std::size_t, std::size_t>> find(const RE2& pattern,
                                                                 std::string_view text,
                                                                 std::size_t from) {
    re2::StringPiece match;
    if (from >= text.size() ||
        !pattern.Match(piece_of(text), from, text.size(), RE2::UNANCHORED, &match, 1)) {
      return std::nullopt;
    }
    const std::size_t start = match.data() - text.data();
    return std::pair(start, start + match.size());
  }

  bool add(std::string_view token, Tokens& tokens) const {
    const bool is_long = std::count_if(token.begin(), token.end(), starts_letter) >= shortest_;
    if (is_long) tokens.push_back(token);
    return is_long;
  }

  static Tokens letters(std::string_view text) {
    Tokens tokens;
    for (std::size_t at = 0; at < text.size(); at += tokens.back().size()) {
      tokens.push_back(text.substr(at, next_letter(text, at) - at));
    }
    return tokens;
  }

  Tokens matches(std::string_view text) const {
    Tokens tokens;
    for (std::size_t at = 0; const auto match = find(patterns_.front(), text, at);) {
      const auto [start, end] = *match;
      at = add(text.substr(start, end - start), tokens) ? end : next_letter(text, start);
    }
    return tokens;
  }

  void split(std::string_view text, const RE2& separator, Tokens& tokens) const {
    std::size_t at = 0;
    while (const auto match = find(separator, text, at)) {
      const auto [start, end] = *match;
      add(text.substr(at, start - at), tokens);
      at = end > start ? end : next_letter(text, start);
    }
    if (at < text.size()) add(text.substr(at), tokens);
  }

  std::int64_t shortest_;
  bool separates_ = false;
  Patterns patterns_;
};

Data tokenize(const HostContext& op) {
  const Tokenizer& tokenizer = op.prepared([&] { return Tokenizer(op); });
  const Tensor x = op.tensor(0);
  std::vector<Tokens> rows;
  std::size_t width = 0;
  for (const std::string_view text : texts_of(x)) {
    CancelScope::check();
    width = std::max(width, rows.emplace_back(tokenizer(text)).size());
  }
  const bool marks = op.attribute<std::int64_t>("mark") != 0 && width > 0;
  if (marks) width += 2;
  Shape shape = x.shape();
  shape.push_back(static_cast<std::int64_t>(width));
  check_room(shape);
  Tokens all;
  for (const Tokens& row : rows) {
    const std::size_t end = all.size() + width;
    if (marks) all.emplace_back("\x02");
    all.insert(all.end(), row.begin(), row.end());
    if (marks) all.emplace_back("\x03");
    all.resize(end, op.attribute<std::string>("pad_value"));
  }
  return {{tensor_of(all, shape)}};
}

}  // namespace

std::vector<HostOp> host_pattern_ops() {
  return {{"RegexFullMatch", full_match}, {"Tokenizer", tokenize}};
}

}  // namespace roost::segments
