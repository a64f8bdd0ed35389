#pragma once

#include <algorithm>
#include <vector>

namespace roost {

/// Adds the item if the list lacks it.
template <class T>
int index_in(std::vector<T>& list, const T& item) {
  const auto found = std::find(list.begin(), list.end(), item);
  if (found != list.end()) return static_cast<int>(found - list.begin());
  list.push_back(item);
  return static_cast<int>(list.size()) - 1;
}

}  // namespace roost
