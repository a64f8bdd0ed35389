#include "runtime/host_ops/utf8.h"

#include <bit>

#include "tensor/fail.h"

namespace roost::segments {

std::u32string decode_utf8(std::string_view text) {
  std::u32string letters;
  int awaited = 0;
  for (const char given : text) {
    const auto byte = static_cast<unsigned char>(given);
    const int ones = std::countl_one(byte);
    if (ones > 4 || (ones == 1) != (awaited > 0)) fail("a string is not UTF-8");
    const char32_t bits = byte & (0x7FU >> ones);
    if (ones == 1) {
      letters.back() = letters.back() << 6U | bits;
      --awaited;
    } else {
      letters.push_back(bits);
      awaited = ones == 0 ? 0 : ones - 1;
    }
  }
  if (awaited > 0) fail("a string is not UTF-8");
  return letters;
}

std::string encode_utf8(std::u32string_view letters) {
  std::string text;
  for (const char32_t letter : letters) {
    unsigned more = 0;
    for (const char32_t limit : {0x80U, 0x800U, 0x10000U}) more += letter >= limit ? 1 : 0;
    text += static_cast<char>((more == 0 ? 0 : 0xFF80U >> more) | letter >> (6 * more));
    while (more-- > 0) text += static_cast<char>(0x80U | (letter >> (6 * more) & 0x3FU));
  }
  return text;
}

}  // namespace roost::segments
