#include "capi/key_values.h"

namespace roost::capi {

const char* find_entry(const dropin::Entries& entries, std::string_view key) {
  const auto found = entries.find(key);
  return found != entries.end() ? found->second.c_str() : nullptr;
}

KeyValues::KeyValues(dropin::Entries entries) : entries_(std::move(entries)) { list(); }

void KeyValues::add(std::string_view key, std::string_view value) {
  entries_[std::string(key)] = value;
  list();
}

void KeyValues::remove(std::string_view key) {
  entries_.erase(std::string(key));
  list();
}

void KeyValues::get(const char* const*& keys, const char* const*& values,
                    std::size_t& count) const {
  keys = keys_.data();
  values = values_.data();
  count = values_.size();
}

void KeyValues::list() {
  keys_.clear();
  values_.clear();
  for (const auto& [key, value] : entries_) {
    keys_.push_back(key.c_str());
    values_.push_back(value.c_str());
  }
}

}  // namespace roost::capi
