#pragma once

#include <cstddef>
#include <string_view>
#include <vector>

#include "dropin/providers.h"

namespace roost::capi {

/// Null if there is none.
const char* find_entry(const dropin::Entries& entries, std::string_view key);

/// OrtKeyValuePairs.
class KeyValues {
 public:
  explicit KeyValues(dropin::Entries entries = {});
  KeyValues(const KeyValues&) = delete;
  KeyValues& operator=(const KeyValues&) = delete;
  static void create(KeyValues*& created) { created = new KeyValues; }

  void add(std::string_view key, std::string_view value);
  void remove(std::string_view key);
  const char* find(std::string_view key) const { return find_entry(entries_, key); }
  /// The arrays last until the next change.
  void get(const char* const*& keys, const char* const*& values, std::size_t& count) const;

 private:
  void list();

  dropin::Entries entries_;
  std::vector<const char*> keys_;
  std::vector<const char*> values_;
};

}  // namespace roost::capi
