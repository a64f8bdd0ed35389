#pragma once

#include <string>
#include <string_view>

namespace roost::segments {

/// Raises an Error for text that is not UTF-8.
std::u32string decode_utf8(std::string_view text);
std::string encode_utf8(std::u32string_view letters);

}  // namespace roost::segments
