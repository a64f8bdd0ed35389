#include "tensor/status.h"

#include <algorithm>
#include <unordered_set>

#include "tensor/device_state.h"
#include "tensor/fail.h"

namespace roost {

class Status::Word {
 public:
  Word(StatusWords& supply, FaultSites sites)
      : supply_(supply), address_(supply.take()), sites_(std::move(sites)) {
    *address_ = {};
  }
  Word(const Word&) = delete;
  Word& operator=(const Word&) = delete;
  ~Word() {
    // A run that failed halfway gave no end, so there is no telling when its word is free.
    if (queued_) supply_.give_back(address_, std::move(end_));
  }

  Fault* address() const { return address_; }

  void ends_at(EventPtr event) {
    end_ = std::move(event);
    queued_ = true;
  }

  bool settled() const { return end_ == nullptr || end_->done(); }

  /// The fault in words; empty if there was none.
  std::string wait() const {
    if (end_ != nullptr) end_->wait();
    const auto [index, place] = *address_;
    if (place == Fault::kCutShort) {
      return "a kernel was too long for this software driver, which ends its loops after 65,535 "
             "trips";
    }
    const std::size_t number = place % (1U << Fault::kSiteBits);
    if (number == 0 || sites_ == nullptr) return {};
    const FaultSite& site = sites_->at(number - 1);
    const auto size = static_cast<std::int64_t>(place >> Fault::kSiteBits);
    return fmt::format("{}index {} is out of range [{}, {}]",
                       site.node.empty() ? "" : fmt::format("node \"{}\": ", site.node), index,
                       site.from_end ? -size : 0, size - 1);
  }

 private:
  StatusWords& supply_;
  Fault* address_;
  FaultSites sites_;
  EventPtr end_;
  bool queued_ = false;
};

StatusPtr Status::create(DeviceState& device, std::span<const StatusPtr> inherited,
                         FaultSites sites) {
  auto status = std::make_shared<Status>();
  status->inherit(inherited);
  status->words_.push_back(std::make_shared<Word>(device.status_words(), std::move(sites)));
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
  return status->words_.empty() && status->fault_.empty() ? nullptr : status;
}

void Status::inherit(std::span<const StatusPtr> statuses) {
  std::vector<const Status*> seen;
  for (const StatusPtr& status : statuses) {
    if (status == nullptr || std::count(seen.begin(), seen.end(), status.get()) != 0) continue;
    seen.push_back(status.get());
    if (fault_.empty()) fault_ = status->fault_;
    // Asking costs a driver call, and the runs after an unfinished one have seldom finished.
    auto word = status->words_.begin();
    for (; word != status->words_.end() && (*word)->settled(); ++word) {
      if (fault_.empty()) fault_ = (*word)->wait();
    }
    words_.insert(words_.end(), word, status->words_.end());
  }
  if (seen.size() > 1) {
    std::unordered_set<const Word*> kept;
    std::erase_if(words_, [&](const auto& word) { return !kept.insert(word.get()).second; });
  }
}

Fault* Status::word() const { return words_.back()->address(); }

void Status::ends_at(EventPtr event) { words_.back()->ends_at(std::move(event)); }

void Status::check() const {
  std::string fault = fault_;
  for (const auto& word : words_) {
    if (fault.empty()) fault = word->wait();
  }
  if (!fault.empty()) fail("{}, in the run that made this tensor or in one that fed it", fault);
}

Fault* StatusWords::take() {
  constexpr std::size_t kWordsPerPage = 1024;
  const auto is_free = [](const Retired& retired) {
    return retired.last_write == nullptr || retired.last_write->done();
  };

  const std::lock_guard lock(mutex_);
  Fault* word = nullptr;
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

void StatusWords::give_back(Fault* word, EventPtr last_write) {
  const std::lock_guard lock(mutex_);
  retired_.push_back({word, std::move(last_write)});
}

}  // namespace roost
