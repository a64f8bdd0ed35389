#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

#include "graph/layout.h"

namespace roost::gpu {

/// Collects the generated half of a kernel, in the part of C that the dialects share. Positions
/// have the type Index, or UIndex without a sign. No text from a model ever reaches it.
class SourceWriter {
 public:
  virtual ~SourceWriter() = default;

  template <class... Args>
  void line(fmt::format_string<Args...> text, Args&&... args) {
    body_ += fmt::format(text, std::forward<Args>(args)...) + "\n";
  }
  void include(std::string_view header) { line("#include \"{}\"", header); }

  /// Source for a dim, as an Index.
  std::string text(const Dim& dim) { return "Index(" + wide_text(dim) + ")"; }
  /// The same with all 64 bits, for a dim that is data and not a position.
  virtual std::string wide_text(const Dim& dim) = 0;
  /// Source for the offset of flat position `index` in a layout, less the layout's own offset.
  std::string walk(const Layout& layout, std::string_view index);

 protected:
  const std::string& body() const { return body_; }

 private:
  std::string body_;
};

/// The item's position in a list of a kernel's arguments, to which it is added if it is new.
template <class T>
int index_in(std::vector<T>& list, const T& item) {
  const auto found = std::find(list.begin(), list.end(), item);
  if (found != list.end()) return static_cast<int>(found - list.begin());
  list.push_back(item);
  return static_cast<int>(list.size()) - 1;
}

}  // namespace roost::gpu
