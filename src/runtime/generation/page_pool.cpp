#include "runtime/generation/page_pool.h"

#include <algorithm>

namespace roost::generation {

PagePool::Key PagePool::next_key(const PageTable& table, std::span<const Token> tokens) {
  Key key{table.prefix, {}};
  std::ranges::copy(tokens.subspan(table.published * kPageTokens, kPageTokens), key.second.begin());
  return key;
}

PageTable PagePool::find(std::span<const Token> tokens) {
  PageTable table;
  for (; table.published < std::ssize(tokens) / kPageTokens; ++table.published) {
    const auto found = known_.find(next_key(table, tokens));
    if (found == known_.end()) break;
    State& page = state(found->second.page);
    if (page.holders++ == 0) idle_.erase(page.idle);
    table.pages.push_back(found->second.page);
    table.prefix = found->second.prefix;
  }
  return table;
}

Page PagePool::take() {
  if (!free_.empty()) {
    const Page page = free_.back();
    free_.pop_back();
    return page;
  }
  if (std::ssize(pages_) < count_) {
    pages_.emplace_back();
    return static_cast<Page>(pages_.size());
  }
  const Page page = idle_.front();
  idle_.pop_front();
  known_.erase(state(page).known.value());
  state(page).known.reset();
  return page;
}

bool PagePool::extend(PageTable& table, std::int64_t tokens) {
  const std::int64_t missing = pages_for(tokens) - std::ssize(table.pages);
  if (missing > count_ - in_use()) return false;
  for (std::int64_t i = 0; i < missing; ++i) state(table.pages.emplace_back(take())).holders = 1;
  return true;
}

void PagePool::publish(PageTable& table, std::span<const Token> tokens) {
  for (; table.published < std::ssize(tokens) / kPageTokens; ++table.published) {
    const Page page = table.pages[table.published];
    const auto [known, is_new] =
        known_.emplace(next_key(table, tokens), Known{page, ++last_prefix_});
    if (is_new) state(page).known = known;
    table.prefix = known->second.prefix;
  }
}

// The last goes first, so that a text is evicted from its end.
void PagePool::release(PageTable& table) {
  for (; !table.pages.empty(); table.pages.pop_back()) {
    const Page page = table.pages.back();
    if (--state(page).holders > 0) continue;
    if (state(page).known) {
      state(page).idle = idle_.insert(idle_.end(), page);
    } else {
      free_.push_back(page);
    }
  }
  table = {};
}

}  // namespace roost::generation
