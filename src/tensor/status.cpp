#include "tensor/status.h"

#include <algorithm>
#include <atomic>
#include <unordered_set>

#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost {

class Status::Word {
 public:
  explicit Word(StatusWords& supply) : supply_(supply), address_(supply.take()) { *address_ = 0; }
  Word(const Word&) = delete;
  Word& operator=(const Word&) = delete;
  ~Word() {
    // A run that failed halfway gave no end, so there is no telling when its word is free.
    if (queued_) supply_.give_back(address_, std::move(end_));
  }

  std::uint32_t* address() const { return address_; }

  void ends_at(EventPtr event) {
    end_ = std::move(event);
    queued_ = true;
  }

  bool settled() const { return end_ == nullptr || end_->done(); }

  Fault wait() const {
    if (end_ != nullptr) end_->wait();
    return static_cast<Fault>(std::atomic_ref(*address_).load());
  }

 private:
  StatusWords& supply_;
  std::uint32_t* address_;
  EventPtr end_;
  bool queued_ = false;
};

StatusPtr Status::create(DeviceState& device, std::span<const StatusPtr> inherited) {
  auto status = std::make_shared<Status>();
  status->inherit(inherited);
  status->words_.push_back(std::make_shared<Word>(device.status_words()));
  return status;
}

StatusPtr Status::merge(std::span<const StatusPtr> inherited) {
  const auto first = std::find_if(inherited.begin(), inherited.end(),
                                  [](const StatusPtr& status) { return status != nullptr; });
  if (first == inherited.end()) return nullptr;
  if (std::all_of(first, inherited.end(),
                  [&](const StatusPtr& status) { return !status || status == *first; })) {
    return *first;
  }
  auto status = std::make_shared<Status>();
  status->inherit(inherited);
  return status->words_.empty() && status->fault_ == Fault::none ? nullptr : status;
}

void Status::inherit(std::span<const StatusPtr> statuses) {
  std::vector<const Status*> seen;
  for (const StatusPtr& status : statuses) {
    if (status == nullptr || std::count(seen.begin(), seen.end(), status.get()) != 0) continue;
    seen.push_back(status.get());
    fault_ = std::max(fault_, status->fault_);
    // Asking costs a driver call, and the runs after an unfinished one have seldom finished.
    auto word = status->words_.begin();
    for (; word != status->words_.end() && (*word)->settled(); ++word) {
      fault_ = std::max(fault_, (*word)->wait());
    }
    words_.insert(words_.end(), word, status->words_.end());
  }
  if (seen.size() > 1) {
    std::unordered_set<const Word*> kept;
    std::erase_if(words_, [&](const auto& word) { return !kept.insert(word.get()).second; });
  }
}

std::uint32_t* Status::word() const { return words_.back()->address(); }

void Status::ends_at(EventPtr event) { words_.back()->ends_at(std::move(event)); }

void Status::check() const {
  Fault fault = fault_;
  for (const auto& word : words_) fault = std::max(fault, word->wait());
  if (fault != Fault::none) {
    fail("an index was out of range in the run that made this tensor, or in one that fed it");
  }
}

std::uint32_t* StatusWords::take() {
  constexpr std::size_t kWordsPerPage = 1024;
  const auto is_free = [](const Retired& retired) {
    return retired.last_write == nullptr || retired.last_write->done();
  };

  const std::lock_guard lock(mutex_);
  std::uint32_t* word = nullptr;
  // The latest first, so that a loop that reads its results keeps to the same few addresses.
  if (!retired_.empty() && is_free(retired_.back())) {
    word = retired_.back().word;
    retired_.pop_back();
  } else if (retired_.size() > 1 && is_free(retired_.front())) {
    word = retired_.front().word;
    retired_.pop_front();
  } else {
    if (unused_.empty()) unused_ = {source_(kWordsPerPage), kWordsPerPage};
    word = unused_.data();
    unused_ = unused_.subspan(1);
  }
  return word;
}

void StatusWords::give_back(std::uint32_t* word, EventPtr last_write) {
  const std::lock_guard lock(mutex_);
  retired_.push_back({word, std::move(last_write)});
}

}  // namespace roost
