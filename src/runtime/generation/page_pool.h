#pragma once

#include <array>
#include <cstdint>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "roost/language_model.h"

namespace roost::generation {

constexpr std::int64_t kPageTokens = 16;
using Page = std::int32_t;

constexpr std::int64_t pages_for(std::int64_t tokens) {
  return (tokens + kPageTokens - 1) / kPageTokens;
}

/// The pages of one stream.
struct PageTable {
  std::vector<Page> pages;
  /// So many of them were offered to other streams, and this names the text that they hold.
  std::int64_t published = 0;
  std::uint64_t prefix = 0;
};

/// Who holds which page of the KV cache. A full page is found again by all the tokens up to its
/// end, and stays until its room is needed: the least recently used goes first.
class PagePool {
 public:
  /// Pages count from 1.
  explicit PagePool(std::int64_t count) : count_(count) {}

  std::int64_t count() const { return count_; }
  std::int64_t in_use() const { return std::ssize(pages_) - std::ssize(free_) - std::ssize(idle_); }

  /// The pages of the longest known start of these tokens.
  PageTable find(std::span<const Token> tokens);
  /// Adds pages until so many tokens fit. False, with nothing added, if there are too few.
  bool extend(PageTable& table, std::int64_t tokens);
  /// Offers the pages that these tokens fill.
  void publish(PageTable& table, std::span<const Token> tokens);
  void release(PageTable& table);

 private:
  /// The text before a page, and its own tokens. They are compared, so no hash can collide.
  using Key = std::pair<std::uint64_t, std::array<Token, kPageTokens>>;
  struct Known {
    Page page;
    /// Never used again, so that what followed an evicted page is not found after another.
    std::uint64_t prefix;
  };
  struct State {
    int holders = 0;
    std::optional<std::map<Key, Known>::iterator> known;
    /// Only if it is known, and has no holder.
    std::list<Page>::iterator idle;
  };

  static Key next_key(const PageTable& table, std::span<const Token> tokens);
  State& state(Page page) { return pages_[page - 1]; }
  Page take();

  std::int64_t count_;
  /// Those that were ever used.
  std::vector<State> pages_;
  std::vector<Page> free_;
  std::list<Page> idle_;
  std::map<Key, Known> known_;
  std::uint64_t last_prefix_ = 0;
};

}  // namespace roost::generation
