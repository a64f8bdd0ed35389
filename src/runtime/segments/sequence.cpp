#include "runtime/segments/sequence.h"

#include <utility>

namespace roost::segments {

Sequence::Sequence(const std::vector<Tensor>& tensors) : end_(std::ssize(tensors)) {
  store_->tensors.assign(tensors.begin(), tensors.end());
}

Tensor Sequence::at(std::int64_t position) const {
  return store_->tensors[begin_ + position - store_->first];
}

std::vector<Tensor> Sequence::tensors() const {
  const auto first = store_->tensors.begin() + (begin_ - store_->first);
  return {first, first + size()};
}

void Sequence::insert(std::int64_t position, Tensor tensor) {
  if (position == size() && end_ == store_->first + std::ssize(store_->tensors)) {
    store_->tensors.push_back(std::move(tensor));
    ++end_;
  } else if (position == 0 && begin_ == store_->first) {
    store_->tensors.push_front(std::move(tensor));
    store_->first = --begin_;
  } else {
    std::vector<Tensor> all = tensors();
    all.insert(all.begin() + position, std::move(tensor));
    *this = Sequence(all);
  }
}

void Sequence::erase(std::int64_t position) {
  if (position == 0) {
    ++begin_;
  } else if (position == size() - 1) {
    --end_;
  } else {
    std::vector<Tensor> all = tensors();
    all.erase(all.begin() + position);
    *this = Sequence(all);
  }
  // Or the store would keep all that a sliding window has passed.
  if (2 * size() < std::ssize(store_->tensors)) *this = Sequence(tensors());
}

}  // namespace roost::segments
